# What the tool and the tests share. Either can be built without the other.
add_library(solgemm_common INTERFACE)
target_include_directories(solgemm_common INTERFACE ..)
target_compile_options(solgemm_common INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-fopenmp-simd>
                                                $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
target_link_libraries(solgemm_common INTERFACE solgemm_internal)
