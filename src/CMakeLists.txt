# What every part of the project that reads the headers in src/ must agree on.
add_library(solgemm_config INTERFACE)
target_include_directories(solgemm_config INTERFACE . ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(
  solgemm_config
  INTERFACE $<$<BOOL:${SOLGEMM_WITH_CUDA}>:SOLGEMM_WITH_CUDA>
            $<$<BOOL:${SOLGEMM_WITH_HOPPER}>:SOLGEMM_WITH_HOPPER>
            $<$<BOOL:${SOLGEMM_WITH_BLACKWELL}>:SOLGEMM_WITH_BLACKWELL>)

set(dependencies Threads::Threads)
add_library(solgemm_objects OBJECT api.cpp gpu.cpp operand.cpp problem.cpp cpu/gemm.cpp
                                   cpu/experts.cpp cpu/packing.cpp experts/layer.cpp packing.cpp
                                   packing_survey.cpp)
if(SOLGEMM_WITH_CUDA)
  list(APPEND dependencies CUDA::cudart_static)
  target_sources(solgemm_objects PRIVATE cuda_backend.cpp)
else()
  target_sources(solgemm_objects PRIVATE no_cuda_backend.cpp)
endif()
target_link_libraries(solgemm_objects PRIVATE solgemm_config ${dependencies})
set_source_files_properties(api.cpp PROPERTIES COMPILE_DEFINITIONS
                                               SOLGEMM_VERSION="${PROJECT_VERSION}")
set_target_properties(
  solgemm_objects
  PROPERTIES POSITION_INDEPENDENT_CODE ON
             CXX_VISIBILITY_PRESET hidden
             CUDA_VISIBILITY_PRESET hidden
             VISIBILITY_INLINES_HIDDEN ON)
add_subdirectory(plan)
add_subdirectory(kernels)

add_library(solgemm SHARED $<TARGET_OBJECTS:solgemm_objects>)
add_library(solgemm_static STATIC $<TARGET_OBJECTS:solgemm_objects>)
foreach(library solgemm solgemm_static)
  add_library(solgemm::${library} ALIAS ${library})
  target_link_libraries(${library} PRIVATE ${dependencies})
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME solgemm LINKER_LANGUAGE CXX)
endforeach()
# Named, so that a project in C alone can link the archive.
target_link_libraries(solgemm_static INTERFACE $<$<LINK_LANGUAGE:C>:stdc++> $<$<LINK_LANGUAGE:C>:m>)
target_link_options(solgemm PRIVATE LINKER:--no-undefined
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(solgemm PROPERTIES VERSION ${PROJECT_VERSION}
                                         SOVERSION ${PROJECT_VERSION_MAJOR})

# For the tool and the tests, which also call the planner.
add_library(solgemm_internal INTERFACE)
target_link_libraries(solgemm_internal INTERFACE solgemm_static solgemm_config ${dependencies})
