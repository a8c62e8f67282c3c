add_executable(solgemm_blackwell_tests plan_test.cpp)
target_link_libraries(solgemm_blackwell_tests PRIVATE solgemm_test_support GTest::gtest_main)
target_compile_options(solgemm_blackwell_tests PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
gtest_discover_tests(solgemm_blackwell_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120)

if(SOLGEMM_WITH_BLACKWELL)
  add_library(solgemm_model_tests OBJECT model_faults_test.cpp model_test.cpp model/misuse.cpp)
  target_link_libraries(solgemm_model_tests PUBLIC solgemm_test_support GTest::gtest_main)
  target_compile_options(solgemm_model_tests PRIVATE -O0)

  target_sources(solgemm_blackwell_tests PRIVATE model/on_gpu.cu)
  target_link_libraries(solgemm_blackwell_tests PRIVATE solgemm_model_tests)
  # Its extra warps leave a thread 96 registers, so the totals of split-K spill here alone.
  set_source_files_properties(
    model/on_gpu.cu PROPERTIES COMPILE_OPTIONS
                               "-gencode=arch=compute_90a,code=sm_90a;-Xptxas=--disable-warnings")

  # The same tests, with no GPU.
  add_executable(solgemm_emulated_blackwell_tests model/on_cpu.cpp)
  target_link_libraries(solgemm_emulated_blackwell_tests PRIVATE solgemm_emulator
                                                                 solgemm_model_tests)
  gtest_discover_tests(solgemm_emulated_blackwell_tests DISCOVERY_MODE PRE_TEST
                       TEST_PREFIX Emulated PROPERTIES TIMEOUT 300)
endif()

# CuTe's headers come with the Python package nvidia-cutlass.
if(SOLGEMM_WITH_CUDA)
  if(Python_EXECUTABLE)
    execute_process(
      COMMAND ${Python_EXECUTABLE} -c "import sysconfig; print(sysconfig.get_path('purelib'))"
      OUTPUT_VARIABLE python_packages OUTPUT_STRIP_TRAILING_WHITESPACE)
  endif()
  find_path(SOLGEMM_CUTLASS_INCLUDE_DIR cute/arch/mma_sm100_desc.hpp
            HINTS ${python_packages}/cutlass_library/source/include)
  if(SOLGEMM_CUTLASS_INCLUDE_DIR)
    target_sources(solgemm_blackwell_tests PRIVATE cute_test.cpp)
    target_include_directories(
      solgemm_blackwell_tests SYSTEM PRIVATE ${SOLGEMM_CUTLASS_INCLUDE_DIR}
                                             ${CUDAToolkit_INCLUDE_DIRS}/cccl)
  elseif(SOLGEMM_STRICT)
    message(FATAL_ERROR "The descriptor tests need CUTLASS: pip install nvidia-cutlass")
  else()
    message(STATUS "solgemm: no CUTLASS, so descriptors are not compared with CuTe's")
  endif()
endif()
