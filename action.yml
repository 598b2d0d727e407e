name: pchwatch run
description: >-
  Runs a build under pchwatch, which heals what the compiler cache got wrong, and says in the job's
  summary why the cache missed.

inputs:
  run:
    description: The build's commands, for bash. They may run twice, so leave out what publishes.
    required: true
  working-directory:
    description: Where they run.
    default: .
  strict:
    description: With `true`, the step also fails if pchwatch cannot tell whether the build is right.
    default: "false"
  deep:
    description: With `true`, each PCH whose content is unverified is compiled again and compared.
    default: "false"
  audit:
    description: Seconds to spend on proving objects that no receipt vouches for, or `all`. By default, a tenth of the step.
    default: ""
  builder:
    description: The job's name at the hub. Give each leg of a matrix its own. By default it is the job's id.
    default: ""
  python:
    description: A Python of version 3.11 or newer, for pchwatch alone. By default it finds one.
    default: ""

runs:
  using: composite
  steps:
    - name: Install pchwatch
      shell: bash
      env:
        PCHWATCH_PYTHON: ${{ inputs.python }}
      run: |
        # Only the one command goes on PATH, so that the build keeps its own Python.
        home=$RUNNER_TEMP/pchwatch
        [[ -e $home/path/pchwatch ]] || bash "$GITHUB_ACTION_PATH/scripts/install" "$home/path" "$home"
        echo "$home/path" >>"$GITHUB_PATH"
    - name: Build
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_RUN: ${{ inputs.run }}
        INPUT_STRICT: ${{ inputs.strict }}
        INPUT_DEEP: ${{ inputs.deep }}
        INPUT_AUDIT: ${{ inputs.audit }}
        INPUT_BUILDER: ${{ inputs.builder }}
      run: |
        flags=("--audit=$INPUT_AUDIT" "--summary=$GITHUB_STEP_SUMMARY")
        [[ -z $INPUT_BUILDER ]] || flags+=("--builder=$INPUT_BUILDER")
        for pair in "strict=$INPUT_STRICT" "deep=$INPUT_DEEP"; do
          case ${pair#*=} in
            true) flags+=("--${pair%%=*}") ;;
            false) ;;
            *) echo "pchwatch: the input ${pair%%=*} must be true or false" >&2 && exit 2 ;;
          esac
        done
        exec pchwatch run "${flags[@]}" -- "$BASH" --noprofile --norc -eo pipefail -c "$INPUT_RUN"
