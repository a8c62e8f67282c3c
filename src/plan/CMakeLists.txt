# Planning is plain C++ and in every build, for `solgemm explain`.
target_sources(
  solgemm_objects
  PRIVATE planner.cpp
          validate.cpp
          blackwell/cost.cpp
          blackwell/plan.cpp
          hopper/cost.cpp
          hopper/packed_plan.cpp
          hopper/plan.cpp
          hopper/traffic.cpp
          portable/plan.cpp)
# Every call waits for this model's square roots.
set_source_files_properties(hopper/cost.cpp TARGET_DIRECTORY solgemm_objects
                            PROPERTIES COMPILE_OPTIONS -fno-math-errno)
