# The shared library exports the functions that the C header declares, and nothing else.
execute_process(COMMAND ${NM} --dynamic --defined-only --format=just-symbols ${LIBRARY}
                OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[^\n]+" exported "${symbols}")
file(STRINGS ${HEADER} declared REGEX "^SOLGEMM_API ")
list(TRANSFORM declared REPLACE "^[^(]* (solgemm_[a-z_]+)\\(.*" "\\1")
list(SORT exported)
list(SORT declared)
if(NOT exported OR NOT exported STREQUAL declared)
  message(FATAL_ERROR "exported: ${exported}\ndeclared: ${declared}")
endif()
