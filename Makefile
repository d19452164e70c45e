# The Debian unstable tree (about 2 GB) in which the tests run GCC 16 and LLVM 23.
MAPSMITH_TREE ?= /opt/mapsmith-tree
export MAPSMITH_TREE

# The workspace of `make fuzz`. Git ignores it, so the tracked corpus/ and findings/ stay unchanged.
WORKSPACE ?= workspace

.PHONY: fuzz test test-cluster test-install dist

fuzz:
	scripts/install fuzz
	cargo run --release --locked -- fuzz --family mapper-chain --depth 3 \
	  --workspace "$(WORKSPACE)" $(addprefix --config ,$(wildcard mapsmith.toml))

test:
	scripts/install test "$(MAPSMITH_TREE)"
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	shellcheck scripts/* .ci/run
	cargo test --locked

# Starts a private Slurm cluster on loopback, and stops it afterwards.
test-cluster:
	scripts/install cluster
	cargo test --locked --test cli --no-run
	scripts/with-slurm cargo test --locked --test cli cluster:: -- --ignored --test-threads=1

test-install:
	scripts/install fuzz
	scripts/test-install

dist:
	scripts/dist
