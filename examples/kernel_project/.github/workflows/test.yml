name: test
on: [push, pull_request]

jobs:
  without-a-gpu:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # Set the repository's variable GEMS to what pip should install gems from: a wheel's URL, or git+URL.
      - run: pip install pytest "${GEMS:?}"
        env:
          GEMS: ${{ vars.GEMS }}
      - run: ./ci.sh
