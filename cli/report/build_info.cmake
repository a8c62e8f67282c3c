# Run on every build, with SOURCE_DIR and OUTPUT. The file changes only when its text does.
set(commit "")
set(dirty false)
if(EXISTS ${SOURCE_DIR}/.git)
  execute_process(COMMAND git -C ${SOURCE_DIR} rev-parse --verify --quiet HEAD
                  OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  execute_process(COMMAND git -C ${SOURCE_DIR} --no-optional-locks status --porcelain
                          --untracked-files=no OUTPUT_VARIABLE changes ERROR_QUIET)
  if(changes)
    set(dirty true)
  endif()
endif()
file(CONFIGURE OUTPUT ${OUTPUT} @ONLY CONTENT [[
#include "report/build_info.h"
solgemm::cli::BuildInfo solgemm::cli::build_info() { return {"@commit@", @dirty@}; }
]])
