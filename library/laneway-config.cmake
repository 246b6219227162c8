# Defines laneway::laneway. It depends on no other package.
include("${CMAKE_CURRENT_LIST_DIR}/laneway-targets.cmake")
