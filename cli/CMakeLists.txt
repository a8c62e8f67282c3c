find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

# Cases, their checks and their statistics: all that needs no GPU and prints nothing.
add_library(solgemm_cases STATIC accuracy.cpp case.cpp cpu_reference.cpp official.cpp
                                 statistics.cpp summary.cpp)
target_include_directories(solgemm_cases PUBLIC .)
target_link_libraries(solgemm_cases PUBLIC solgemm_internal fmt::fmt-header-only)

set(build_info ${CMAKE_CURRENT_BINARY_DIR}/build_info.cpp)
add_custom_target(
  solgemm_build_info
  COMMAND ${CMAKE_COMMAND} -DSOURCE_DIR=${PROJECT_SOURCE_DIR} -DOUTPUT=${build_info} -P
          ${CMAKE_CURRENT_SOURCE_DIR}/build_info.cmake
  BYPRODUCTS ${build_info})

add_library(
  solgemm_commands STATIC
  ${build_info}
  commands.cpp
  cpu_runner.cpp
  output_file.cpp
  problem_files.cpp
  record.cpp
  reference_source.cpp
  report.cpp
  selection.cpp)
add_dependencies(solgemm_commands solgemm_build_info)
target_link_libraries(solgemm_commands PUBLIC solgemm_cases PRIVATE nlohmann_json::nlohmann_json)

if(SOLGEMM_WITH_CUDA)
  add_subdirectory(gpu)
  target_link_libraries(solgemm_commands PUBLIC solgemm_gpu_runner)
endif()

add_executable(solgemm_cli main.cpp)
target_link_libraries(solgemm_cli PRIVATE solgemm_commands CLI11::CLI11)
set_target_properties(solgemm_cli PROPERTIES OUTPUT_NAME solgemm
                                              RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# Nothing in these is timed, and optimising their templates would take most of the build.
set_source_files_properties(main.cpp problem_files.cpp record.cpp report.cpp
                            PROPERTIES COMPILE_OPTIONS -O0)
if(SOLGEMM_INSTALL)
  install(TARGETS solgemm_cli)
endif()
