# The README gives the same line.
function(laneway_fail_without what)
  message(FATAL_ERROR "${what} was not found. On Debian or Ubuntu, all that building needs is:\n"
    "  apt-get install g++ git python3-dev python3-venv libfmt-dev libprotozero-dev libxxhash-dev libcli11-dev "
    "nlohmann-json3-dev")
endfunction()
