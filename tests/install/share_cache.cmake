# ccache knows a file by its path from the build folder. Seen through this link, the environment of
# any build lies where .venv does in a checkout, so what `make setup` compiled is not compiled again.
get_filename_component(environment "${Python_EXECUTABLE}/../.." ABSOLUTE)
file(CREATE_LINK "${environment}" "${PROJECT_SOURCE_DIR}/.venv" SYMBOLIC)
set(Python_EXECUTABLE "${PROJECT_SOURCE_DIR}/.venv/bin/python")
set(TENSORGROVE_WERROR ON)
