# The emulator. What links it finds headers/ before src/, and calls runtime.cpp and not CUDA.
find_package(Boost CONFIG REQUIRED COMPONENTS context)
add_library(solgemm_emulator STATIC async_copies.cpp fragments.cpp launch.cpp runtime.cpp
                                    shared_memory.cpp tensor_cores.cpp threads.cpp tma.cpp)
target_include_directories(solgemm_emulator BEFORE PUBLIC headers ..)
target_compile_options(solgemm_emulator PUBLIC -Wno-psabi -Wno-unknown-pragmas -fno-strict-aliasing
                       PRIVATE -fopenmp-simd)
target_link_libraries(solgemm_emulator PUBLIC solgemm_config Boost::context CUDA::cudart_static)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS runtime.cpp)
file(READ runtime.cpp runtime)
string(REGEX MATCHALL "__wrap_[A-Za-z]+" wrappers "${runtime}")
foreach(wrapper IN LISTS wrappers)
  string(REPLACE __wrap_ "" function ${wrapper})
  target_link_options(solgemm_emulator INTERFACE LINKER:--wrap=${function},-u,${wrapper})
endforeach()

if(NOT SOLGEMM_WITH_HOPPER)
  return()
endif()

# The library, with every kernel compiled as C++ from its own source. Blackwell's needs a model of
# tensor memory, so it is emulated in ../blackwell and keeps nvcc's object here.
get_target_property(sources solgemm_objects SOURCES)
list(FILTER sources INCLUDE REGEX "\\.cu$")
list(FILTER sources EXCLUDE REGEX "/blackwell/[^/]*$")
list(APPEND sources ${own_kernels})
add_library(solgemm_emulated_kernels OBJECT)
foreach(source IN LISTS sources)
  cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR}/src)
  cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE name)
  string(MAKE_C_IDENTIFIER ${name} name)
  file(CONFIGURE OUTPUT ${name}.cpp
       CONTENT "#include \"emulator/builtins.h\"\n#include \"${source}\"\n")
  target_sources(solgemm_emulated_kernels PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
endforeach()
target_compile_options(solgemm_emulated_kernels PRIVATE -O1)
target_link_libraries(solgemm_emulated_kernels PUBLIC solgemm_emulator)

# The library's other objects are named as files, so that Ninja need not wait for nvcc's kernels.
set(objects $<TARGET_OBJECTS:solgemm_objects>)
set(objects "$<FILTER:${objects},INCLUDE,\\.cpp\\.o$|/blackwell/[^/]*$>")
target_link_options(solgemm_emulated_kernels INTERFACE "${objects}")
set_target_properties(solgemm_emulated_kernels PROPERTIES INTERFACE_LINK_DEPENDS "${objects}")
if(NOT CMAKE_GENERATOR MATCHES Ninja)
  add_dependencies(solgemm_emulated_kernels solgemm_objects)
endif()

add_executable(solgemm_emulated_tests device.cpp every_kernel_test.cpp experts_test.cpp
                                      kernels_test.cpp main.cpp omissions_test.cpp)
target_compile_options(solgemm_emulated_tests PRIVATE -O0)
target_link_libraries(solgemm_emulated_tests PRIVATE solgemm_emulated_kernels solgemm_kernel_tests
                                                     solgemm_test_checks)
gtest_discover_tests(solgemm_emulated_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
                     TEST_PREFIX emulated/ PROPERTIES TIMEOUT 300)
