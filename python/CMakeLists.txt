# The PyTorch binding. Building it also lays out an importable package in <build>/python.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
# Any PyTorch from 2.10 on will do. With -I, Python sees past pip's isolated build to the user's own.
set(torch_dir "")
foreach(flag -B -I)
  execute_process(
    COMMAND ${Python_EXECUTABLE} ${flag} -c
            "import importlib.util as u; print(*u.find_spec('torch').submodule_search_locations)"
    OUTPUT_VARIABLE found
    OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(NOT torch_dir AND EXISTS "${found}/include/torch/csrc/stable/device.h")
    set(torch_dir ${found})
  endif()
endforeach()
if(NOT torch_dir)
  include(${PROJECT_SOURCE_DIR}/cmake/Fetch.cmake)
  solgemm_fetch(torch_dir torch "Install PyTorch 2.10 or later first.")
endif()

set(package_dir ${PROJECT_BINARY_DIR}/python/solgemm)
add_library(solgemm_torch MODULE binding/operators.cpp)
target_include_directories(solgemm_torch SYSTEM PRIVATE ${torch_dir}/include)
target_compile_definitions(solgemm_torch PRIVATE TORCH_TARGET_VERSION=0x020a000000000000)
target_link_libraries(solgemm_torch PRIVATE solgemm_internal ${torch_dir}/lib/libtorch_cpu.so
                                            ${CMAKE_DL_LIBS})
# Our CUDA runtime stays apart from PyTorch's.
target_link_options(solgemm_torch PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
# No run path: the package imports torch first, and so uses whichever one is installed.
set_target_properties(
  solgemm_torch
  PROPERTIES PREFIX ""
             OUTPUT_NAME _operators
             LIBRARY_OUTPUT_DIRECTORY ${package_dir}
             SKIP_BUILD_RPATH ON
             CXX_VISIBILITY_PRESET hidden
             VISIBILITY_INLINES_HIDDEN ON)

if(SKBUILD)
  install(TARGETS solgemm_torch LIBRARY DESTINATION solgemm)
  install(FILES solgemm_vllm.pth DESTINATION .)
else()
  file(
    GLOB_RECURSE package_files CONFIGURE_DEPENDS
    RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
    *.py *.pth py.typed)
  foreach(file IN LISTS package_files)
    set(source ${CMAKE_CURRENT_SOURCE_DIR}/${file})
    add_custom_command(
      OUTPUT ${PROJECT_BINARY_DIR}/python/${file}
      COMMAND ${CMAKE_COMMAND} -E copy ${source} ${PROJECT_BINARY_DIR}/python/${file}
      DEPENDS ${source})
  endforeach()
  list(TRANSFORM package_files PREPEND ${PROJECT_BINARY_DIR}/python/)
  add_custom_target(solgemm_package DEPENDS ${package_files})
  add_dependencies(solgemm_torch solgemm_package)

  # vLLM finds the plug-in by its entry point.
  set(metadata_dir ${PROJECT_BINARY_DIR}/python/solgemm.dist-info)
  file(STRINGS ${PROJECT_SOURCE_DIR}/pyproject.toml entry_point REGEX "^solgemm = .*vllm:")
  string(REPLACE "\"" "" entry_point "${entry_point}")
  file(WRITE ${metadata_dir}/entry_points.txt "[vllm.general_plugins]\n${entry_point}\n")
  file(WRITE ${metadata_dir}/METADATA "Name: solgemm\nVersion: ${PROJECT_VERSION}\n")
endif()
