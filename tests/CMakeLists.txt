# These go with the library as nvcc builds it, and as the emulator does.
add_library(
  solgemm_test_checks OBJECT
  experts/case.cpp
  experts/checks.cpp
  experts/operands.cpp
  experts/stack.cpp
  support/backend.cpp
  support/case.cpp
  support/checks.cpp
  support/matrix.cpp
  support/memory.cpp
  support/operands.cpp
  support/packed_matrix.cpp
  support/plain_calls.cpp
  support/reference.cpp)
target_include_directories(solgemm_test_checks PUBLIC . ${PROJECT_SOURCE_DIR}/cli)
target_compile_options(solgemm_test_checks PUBLIC $<$<COMPILE_LANGUAGE:CXX>:-fopenmp-simd>)
target_link_libraries(solgemm_test_checks PUBLIC solgemm_config GTest::gtest
                                                 $<TARGET_NAME_IF_EXISTS:CUDA::cudart_static>)
add_library(solgemm_test_support STATIC)
target_link_libraries(solgemm_test_support PUBLIC solgemm_test_checks solgemm_common)

# The tests of the kernels' results, which the emulator can run too.
add_library(
  solgemm_kernel_tests OBJECT
  experts/layer_test.cpp
  experts/packing_test.cpp
  experts/top_k_test.cpp
  kernels/edges_test.cpp
  kernels/invariance_test.cpp
  kernels/property_test.cpp
  kernels/sanitize_test.cpp
  packing/spill_test.cpp)
target_link_libraries(solgemm_kernel_tests PUBLIC solgemm_test_checks)

add_executable(
  solgemm_tests
  api/arguments_test.cpp
  api/cpp_header_test.cpp
  api/faults_test.cpp
  api/released_args_test.cpp
  api/sm_limit_test.cpp
  arithmetic/divisor_test.cpp
  arithmetic/numbers_test.cpp
  experts/arguments_test.cpp
  packing/packed_arguments_test.cpp
  packing/packing_test.cpp
  support/checks_test.cpp)
target_link_libraries(solgemm_tests PRIVATE solgemm_kernel_tests solgemm_test_support
                                            GTest::gtest_main)
# The time goes on the library and the reference; the tests themselves need only compile quickly.
target_compile_options(solgemm_tests PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
target_compile_options(solgemm_kernel_tests PRIVATE -O0)
if(SOLGEMM_WITH_CUDA)
  target_sources(solgemm_test_support PRIVATE support/device.cu)
  set_source_files_properties(support/device.cu PROPERTIES COMPILE_OPTIONS
                              "-gencode=arch=compute_80,code=sm_80;-arch=sm_90")
  target_sources(solgemm_kernel_tests PRIVATE kernels/portable_test.cpp)
  target_sources(solgemm_tests PRIVATE api/streams_test.cpp)
endif()
if(SOLGEMM_WITH_HOPPER)
  target_sources(solgemm_kernel_tests PRIVATE kernels/policies_test.cpp kernels/skew_test.cpp
                                              kernels/split_test.cpp kernels/tail_test.cpp)
  set(own_kernels kernels/other_policies.cu kernels/skewed_kernels.cu)
  list(TRANSFORM own_kernels PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
  target_sources(solgemm_tests PRIVATE ${own_kernels})
  set_source_files_properties(${own_kernels} PROPERTIES COMPILE_OPTIONS "${SOLGEMM_HOPPER_GENCODE}")
endif()
gtest_discover_tests(solgemm_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 300)

add_test(NAME RequiringAGpuFailsWithoutOne COMMAND solgemm_tests --gtest_filter=ReleasedArgs*/gpu)
set_tests_properties(
  RequiringAGpuFailsWithoutOne
  PROPERTIES ENVIRONMENT "SOLGEMM_REQUIRE_GPU=1;CUDA_VISIBLE_DEVICES=" PASS_REGULAR_EXPRESSION
             "SOLGEMM_REQUIRE_GPU=1, but .*1 FAILED TEST")

add_executable(c_header_test api/c_header_test.c)
set_target_properties(c_header_test PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_compile_options(c_header_test PRIVATE -pedantic-errors)
target_compile_definitions(c_header_test PRIVATE EXPECTED_VERSION="${PROJECT_VERSION}")
target_link_libraries(c_header_test PRIVATE solgemm::solgemm)
add_test(NAME CHeader COMMAND c_header_test)

add_test(NAME ExportedSymbols
         COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DLIBRARY=$<TARGET_FILE:solgemm>
                 -DHEADER=${PROJECT_SOURCE_DIR}/include/solgemm/solgemm.h
                 -P ${CMAKE_CURRENT_SOURCE_DIR}/api/exports_test.cmake)

if(SOLGEMM_WITH_CUDA)
  add_subdirectory(emulator)
endif()
add_subdirectory(blackwell)
add_subdirectory(plan)
add_subdirectory(${PROJECT_SOURCE_DIR}/examples examples)
