# Copy this to .github/workflows/, and set the repository variable SOFTIB_URL to softib's git URL.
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
      - run: cargo install --locked --git "$SOFTIB_URL" softib-cli
        env:
          SOFTIB_URL: ${{ vars.SOFTIB_URL }}
      - run: softib doctor
      - run: softib run --report report.jsonl --capture run.pcapng --snap-length 256 -- pytest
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
