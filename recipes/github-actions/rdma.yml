# Copy this to .github/workflows/, and put the owner of softib's repository in place of OWNER.
name: RDMA tests
on: [push, pull_request]
permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: sudo apt-get update && sudo apt-get install -y rdmacm-utils python3-pytest
      - uses: OWNER/softib@main
        with:
          command: pytest
          options: --timeout 20m --capture run.pcapng --snap-length 256
          report: report.jsonl
      - if: failure()
        run: softib explain run.pcapng --html run.html
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: fabric
          path: |
            report.jsonl
            run.pcapng
            run.html
