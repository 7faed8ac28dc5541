FEATURES := nvtx cuda-raw cuda kernels devices otel otlp otlp-grpc html timeline live cli

# Crates of their own, which share the main one's build folder and start from its lock file.
SIDE_CRATES := benches/overhead examples/demo examples/server fuzz tests/abort tests/html/program tests/loom tests/max_level tests/unload
SHARE_TARGET = --target-dir "$${CARGO_TARGET_DIR:-target}"

# The test double of the driver, on the real clock.
WITH_TEST_DRIVER = LD_LIBRARY_PATH="$(CURDIR)/target/libcuda$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}" TEST_LIBCUDA_REAL_TIME=1

.PHONY: demo serve test test-release lint loom abort max-level unload valgrind soak fuzz test-html test-fleet test-proxy test-gpu gpu-binaries \
	check-package interop interop-cupti interop-store replay bench bench-against bench-in-flight bench-slow-calls bench-server bench-cuda bench-kernels bench-timeline bench-export bench-live bench-merge bench-candle candle setup

DEMO = --release --manifest-path examples/demo/Cargo.toml $(SHARE_TARGET)
demo: examples/demo/Cargo.lock
	@sh scripts/setup.sh libclang cargo build $(DEMO)
	cargo run --quiet $(DEMO)

# It runs until it is interrupted. `make serve TRACING_GPU_LISTEN=0` takes any free port.
TRACING_GPU_LISTEN ?= 9464
serve: examples/server/Cargo.lock
	TRACING_GPU_LISTEN='$(TRACING_GPU_LISTEN)' cargo run --release --manifest-path examples/server/Cargo.toml $(SHARE_TARGET)

# The first build takes about ten minutes on two cores, and the first run downloads 270 MB.
candle: setup
	cargo run --locked --release --manifest-path examples/candle/Cargo.toml -- --compare

test: setup loom abort max-level unload target/libcuda/libcuda.so
	cargo test --locked --all-features
	@# These tests are of a build that lacks features.
	cargo test --locked --no-default-features --test suite -- bad_settings
	for example in demo query_engine ranks; do \
		TRACING_GPU_REPORT=none cargo run --locked --all-features --example $$example || exit 1; \
	done
	@# The stand-in driver runs no kernel, so this example must notice that its sums are wrong.
	! $(WITH_TEST_DRIVER) cargo run --locked --all-features --example cuda 2>target/libcuda/example.log
	grep 'error: only 0 of .* sums are right' target/libcuda/example.log

# The suite's core, which is the tests that need no exporter, in the build that users ship.
test-release: setup
	cargo test --locked --release --features cuda,kernels,timeline --test suite

lint: setup $(SIDE_CRATES:%=%/Cargo.lock)
	for crate in . examples/candle tests/consumer $(SIDE_CRATES); do \
		cargo fmt --check --manifest-path $$crate/Cargo.toml || exit 1; \
	done
	cargo clippy --locked --all-targets --test gpu --test soak --all-features -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --locked --no-deps --all-features
	for features in "" $(FEATURES); do \
		cargo clippy --locked --all-targets --no-default-features --features "$$features" -- -D warnings || exit 1; \
	done
	for crate in examples/candle tests/consumer $(SIDE_CRATES); do \
		cargo clippy --all-targets --manifest-path $$crate/Cargo.toml $(SHARE_TARGET) -- -D warnings || exit 1; \
	done

loom: tests/loom/Cargo.lock
	cargo test --manifest-path tests/loom/Cargo.toml $(SHARE_TARGET)

abort: setup tests/abort/Cargo.lock
	cargo run --manifest-path tests/abort/Cargo.toml $(SHARE_TARGET)

max-level: tests/max_level/Cargo.lock
	cargo run --manifest-path tests/max_level/Cargo.toml $(SHARE_TARGET)

unload: setup tests/unload/Cargo.lock
	cargo build --manifest-path tests/unload/Cargo.toml $(SHARE_TARGET)
	cargo run --manifest-path tests/unload/Cargo.toml $(SHARE_TARGET)

valgrind: setup
	sh scripts/valgrind.sh

soak: setup target/libcuda/libcuda.so
	$(WITH_TEST_DRIVER) cargo test --locked --release --all-features --test soak

fuzz: fuzz/Cargo.lock
	sh scripts/fuzz.sh

# It installs Chromium if it is missing, and needs Node.js.
test-html: setup
	sh scripts/test-html.sh

# It unpacks Debian's Prometheus into the build folder, and needs Python.
test-fleet: examples/server/Cargo.lock
	sh scripts/test-fleet.sh

# It unpacks Debian's nginx into the build folder, and needs Python.
test-proxy: examples/server/Cargo.lock
	sh scripts/test-proxy.sh

# It fails where there is no GPU.
test-gpu: gpu-binaries
	target/gpu/cuda-test
	target/gpu/cuda-example

gpu-binaries: setup
	sh scripts/gpu-binaries.sh

check-package: setup
	sh scripts/check-package.sh

interop: setup interop-cupti
	sh scripts/interop.sh

interop-cupti: setup target/libcuda/libcuda.so
	sh scripts/interop-cupti.sh

# `make replay TRACE=trace.json.gz` replays a PyTorch trace, and needs no GPU.
replay:
	$(if $(TRACE),REPLAY_TRACE='$(TRACE)') cargo test --locked --no-default-features --features kernels --test replay

VICTORIA_METRICS ?= victoria-metrics
interop-store: setup target/libcuda/libcuda.so
	cargo build --locked --release --all-features --example otlp --example cuda
	examples="$${CARGO_TARGET_DIR:-target}/release/examples"; \
		python3 tests/interop/store.py "$(VICTORIA_METRICS)" "$$examples/otlp" "$$examples/cuda" target/libcuda

bench: setup benches/overhead/Cargo.lock
	cargo run --release --manifest-path benches/overhead/Cargo.toml $(SHARE_TARGET)

# It compares two builds, one of which lacks the feature.
OVERHEAD = --release --manifest-path benches/overhead/Cargo.toml $(SHARE_TARGET)
bench-timeline: setup benches/overhead/Cargo.lock
	cargo build $(OVERHEAD)
	lean="$${CARGO_TARGET_DIR:-target}/release/overhead"; cp "$$lean" "$$lean-lean" && \
		cargo run $(OVERHEAD) --features timeline -- --timeline "$$lean-lean"

# `make bench-against COMMIT=main` compares the working tree with that commit, in one run.
bench-against: setup benches/overhead/Cargo.lock
	$(if $(COMMIT),,$(error name the commit to compare with, as in `make bench-against COMMIT=main`))
	rm -rf target/against/tree && mkdir -p target/against/tree
	git archive '$(COMMIT)' | tar -x -m -C target/against/tree
	cp target/against/tree/Cargo.lock target/against/tree/benches/overhead
	cargo build --release --manifest-path target/against/tree/benches/overhead/Cargo.toml --target-dir target/against
	cargo run $(OVERHEAD) -- --against target/against/release/overhead

bench-slow-calls: setup
	cargo bench --locked --features timeline --bench slow_calls

bench-server: examples/server/Cargo.lock
	cargo run --release --manifest-path examples/server/Cargo.toml $(SHARE_TARGET) --example cost

bench-in-flight: setup
	cargo bench --locked --bench in_flight

# It shows our own share of the cost, and needs no GPU.
bench-cuda: setup target/libcuda/libcuda.so
	$(WITH_TEST_DRIVER) cargo bench --locked --features cuda --bench cuda

# It shows our own share of the cost too, on the test double of CUPTI.
bench-kernels:
	cargo bench --locked --no-default-features --features kernels,timeline --bench kernels

bench-export: setup
	cargo bench --locked --all-features --bench export

bench-live: setup
	cargo bench --locked --features live,kernels --bench live

bench-merge: setup
	cargo bench --locked --features cli --bench merge

bench-candle: setup
	cargo run --locked --release --manifest-path examples/candle/Cargo.toml -- --slowdown 1000

setup:
	@sh scripts/setup.sh libclang cargo check --quiet --locked --package nvtx-sys
	@sh scripts/setup.sh openssl

$(SIDE_CRATES:%=%/Cargo.lock): Cargo.lock
	cp $< $@

target/libcuda/libcuda.so: $(wildcard tests/libcuda/*)
	mkdir -p $(@D)
	$(CC) -std=gnu11 -O2 -Wall -Wextra -Werror -shared -fPIC -pthread -Wl,-soname,libcuda.so.1 \
		tests/libcuda/*.c -o $@.1
	ln -sf libcuda.so.1 $@
