# Planning is plain C++ and in every build, for `solgemm explain`.
target_sources(
  solgemm_objects
  PRIVATE architecture.cpp
          names.cpp
          planner.cpp
          tiled_rules.cpp
          validate.cpp
          blackwell/candidates.cpp
          blackwell/cost.cpp
          experts/plan.cpp
          hopper/candidates.cpp
          hopper/cost.cpp
          hopper/tiles.cpp
          hopper/work.cpp
          portable/plan.cpp)
