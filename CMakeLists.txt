# hlokit is pure Python, so there is nothing to build. This gives it the test targets of an out-of-tree LLVM project:
#
#   cmake -B build [-DPython3_EXECUTABLE=...] [-DMLIR_DIR=... | -DHLOKIT_MLIR_PYTHON_DIR=...]
#   cmake --build build --target check-hlokit     # or: ctest --test-dir build
cmake_minimum_required(VERSION 3.20)
project(hlokit LANGUAGES NONE)

set(MLIR_DIR "" CACHE PATH "lib/cmake/mlir of an MLIR 22 build or install that has the Python bindings")
set(HLOKIT_MLIR_PYTHON_DIR "" CACHE PATH "The folder that holds the `mlir` package to use in place of the installed one")

if(NOT Python3_EXECUTABLE AND EXISTS "${PROJECT_SOURCE_DIR}/.venv/bin/python")
  set(Python3_EXECUTABLE "${PROJECT_SOURCE_DIR}/.venv/bin/python")
endif()
find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)

set(mlir_python "${HLOKIT_MLIR_PYTHON_DIR}")
if(MLIR_DIR AND NOT mlir_python)
  get_filename_component(mlir_python "${MLIR_DIR}/../../../python_packages/mlir_core" ABSOLUTE)
  if(NOT EXISTS "${mlir_python}") # A build tree of the monorepo.
    get_filename_component(mlir_python "${MLIR_DIR}/../../../tools/mlir/python_packages/mlir_core" ABSOLUTE)
  endif()
endif()
set(python_path "${PROJECT_SOURCE_DIR}")
if(mlir_python)
  if(NOT EXISTS "${mlir_python}/mlir/ir.py")
    message(FATAL_ERROR "No MLIR Python bindings in ${mlir_python}. Build MLIR with MLIR_ENABLE_BINDINGS_PYTHON=ON.")
  endif()
  set(python_path "${mlir_python}:${python_path}")
endif()
set(python "${CMAKE_COMMAND}" -E env "PYTHONPATH=${python_path}" "${Python3_EXECUTABLE}")

execute_process(
  COMMAND ${python} -c "import filecheck, lit, pytest, mlir.ir; print(mlir.ir.__file__)"
  RESULT_VARIABLE failed OUTPUT_VARIABLE bindings ERROR_VARIABLE reason OUTPUT_STRIP_TRAILING_WHITESPACE)
if(failed)
  message(FATAL_ERROR "${Python3_EXECUTABLE} lacks a dependency. Run `make demo`, or `pip install '.[dev]'`.\n${reason}")
endif()
message(STATUS "MLIR bindings: ${bindings}")

set(lit ${python} -c "__import__('lit.main').main.main()" -sv
    "--param=exec_root=${PROJECT_BINARY_DIR}/lit" "${PROJECT_SOURCE_DIR}/test/lit")
set(unit ${python} -m pytest -q -n auto "${PROJECT_SOURCE_DIR}/test/unit")

add_custom_target(check-hlokit-lit COMMAND ${lit} USES_TERMINAL VERBATIM)
add_custom_target(check-hlokit-unit COMMAND ${unit} USES_TERMINAL VERBATIM)
add_custom_target(check-hlokit DEPENDS check-hlokit-lit check-hlokit-unit)

enable_testing()
add_test(NAME hlokit-lit COMMAND ${lit})
add_test(NAME hlokit-unit COMMAND ${unit})
