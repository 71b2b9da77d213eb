name: softib
description: Runs RDMA tests on an InfiniBand or RoCE fabric in user space
inputs:
  command:
    description: The program to run on a fabric, and its arguments. No shell reads it. Without one, softib is only installed
    default: ""
  options:
    description: Options of `softib run`, such as `--link roce --nodes a,b`
    default: ""
  package:
    description: The path of a softib wheel or tarball. Without one, cargo builds the action's own revision
    default: ""
  report:
    description: Where to write the findings, as JSON Lines. A temporary file by default
    default: ""
outputs:
  report:
    description: The path of the findings
    value: ${{ steps.softib.outputs.report }}
runs:
  using: composite
  steps:
    # Inputs go by the environment. In the script's text they would be shell code.
    - id: softib
      shell: bash
      run: exec python3 "$GITHUB_ACTION_PATH/scripts/action"
      env:
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_OPTIONS: ${{ inputs.options }}
        INPUT_PACKAGE: ${{ inputs.package }}
        INPUT_REPORT: ${{ inputs.report }}
