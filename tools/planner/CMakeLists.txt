# What refit.py and the planner's held-out test call. Neither is installed.
add_library(solgemm_plan_model MODULE model_binding.cpp ${PROJECT_SOURCE_DIR}/cli/cases/case.cpp)
target_link_libraries(solgemm_plan_model PRIVATE solgemm_common fmt::fmt-header-only
                                                 nlohmann_json::nlohmann_json)
set_target_properties(solgemm_plan_model PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_custom_target(solgemm_refit)
add_dependencies(solgemm_refit solgemm_plan_model)

if(SOLGEMM_WITH_HOPPER)
  add_executable(solgemm_time_plans time_plans.cpp)
  target_link_libraries(solgemm_time_plans PRIVATE solgemm_commands nlohmann_json::nlohmann_json)
  set_target_properties(solgemm_time_plans PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                      ${PROJECT_BINARY_DIR})
  add_dependencies(solgemm_refit solgemm_time_plans)
endif()
