name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: write
jobs:
  build:
    strategy:
      matrix:
        # The oldest runners, so that the binaries need no newer glibc than clusters have.
        runner: [ubuntu-22.04, ubuntu-22.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 && rustup default 1.95
      - run: cargo build --release --locked
      - run: target/release/klab run workspaces/saxpy.yaml
      - run: tar -czf "klab-$GITHUB_REF_NAME-linux-$(uname -m).tar.gz" LICENSE README.md -C target/release klab
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: klab-*.tar.gz
  publish:
    needs: build
    runs-on: ubuntu-22.04
    steps:
      - uses: actions/download-artifact@v4
        with: {merge-multiple: true}
      - run: gh release create "$GITHUB_REF_NAME" klab-*.tar.gz --repo "$GITHUB_REPOSITORY" --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
