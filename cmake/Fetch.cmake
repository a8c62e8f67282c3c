include_guard()

# Sets `result` to where scripts/fetch.py has put `what`. `otherwise` tells how to do without.
function(solgemm_fetch result what otherwise)
  find_package(Python 3.10 COMPONENTS Interpreter)
  set(status "it needs Python 3.10 or later, with pip")
  if(Python_FOUND)
    message(STATUS "solgemm: fetching ${what} from PyPI, unless that has been done")
    execute_process(
      COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/scripts/fetch.py ${what}
              ${PROJECT_BINARY_DIR}/fetched
      OUTPUT_VARIABLE folder
      OUTPUT_STRIP_TRAILING_WHITESPACE
      RESULT_VARIABLE status)
  endif()
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "solgemm: fetching ${what} failed (${status}). ${otherwise}")
  endif()
  set(${result} ${folder} PARENT_SCOPE)
endfunction()
