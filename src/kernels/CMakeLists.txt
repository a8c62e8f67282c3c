function(add_kernels gencode)
  target_sources(solgemm_objects PRIVATE ${ARGN})
  set_source_files_properties(${ARGN} TARGET_DIRECTORY solgemm_objects
                              PROPERTIES COMPILE_OPTIONS "${gencode}")
endfunction()

if(SOLGEMM_WITH_CUDA)
  target_sources(solgemm_objects PRIVATE launch_tiled.cpp shared_memory.cpp pipeline/params.cpp
                                         pipeline/tensor_map.cpp schedule/static_schedule.cpp
                                         tokens/tma_tokens.cpp weights/dense.cpp weights/packed.cpp)
  add_kernels("${SOLGEMM_PORTABLE_GENCODE}" portable/variants/packed.cu portable/variants/bf16.cu
              portable/variants/f16.cu portable/launch.cu weights/packing.cu)
  target_sources(solgemm_objects PRIVATE portable/params.cpp experts/launch.cpp experts/schedule.cpp)
  add_kernels("${SOLGEMM_EXPERTS_GENCODE}" experts/portable.cu experts/route.cu experts/spread.cu
              experts/sum.cu experts/top_k.cu)
endif()
if(SOLGEMM_WITH_HOPPER)
  add_kernels("${SOLGEMM_HOPPER_GENCODE}" hopper/variants/packed_usual.cu
              hopper/variants/bf16_all.cu hopper/variants/f16_all.cu hopper/variants/packed_all.cu
              hopper/variants/bf16_usual.cu hopper/variants/f16_usual.cu
              hopper/variants/split_all.cu hopper/variants/split_bf16_usual.cu
              hopper/variants/split_f16_usual.cu experts/hopper_packed.cu experts/hopper_dense.cu)
endif()
if(SOLGEMM_WITH_BLACKWELL)
  add_kernels("${SOLGEMM_BLACKWELL_GENCODE}" blackwell/launch.cu)
endif()
