FEATURES := nvtx cuda-raw cuda kernels devices otel otlp otlp-grpc html timeline live cli

# The workspace's other members, by the ends of their names. A member must not lean on a feature that
# only another turns on, so each is compiled alone once: by its test, or else by `make lint`.
MEMBERS_TESTED_ALONE := abort loom max-level puppet unload
OTHER_MEMBERS := demo demo-gpu fuzz overhead server wgpu
# For the crates outside the workspace, so that they reuse what has been built.
SHARE_TARGET = --target-dir "$${CARGO_TARGET_DIR:-target}"

# The test double of the driver, on the real clock.
WITH_TEST_DRIVER = LD_LIBRARY_PATH="$(CURDIR)/target/libcuda$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}" TEST_LIBCUDA_REAL_TIME=1

.PHONY: demo demo-gpu serve burn cross test test-wgpu test-release release-server lint loom abort max-level unload valgrind soak fuzz test-html test-fleet test-proxy test-gpu gpu-binaries \
	check-package interop interop-cupti interop-store replay bench bench-against bench-in-flight bench-slow-calls bench-server bench-cuda bench-kernels bench-queues bench-wgpu bench-timeline bench-export bench-live bench-merge bench-candle candle setup

DEMO = --locked --release --package tracing-gpu-demo
demo:
	@sh scripts/setup.sh libclang cargo build $(DEMO)
	cargo run --quiet $(DEMO)

# Mesa prints an error, though a harmless one, if this variable is not set.
WITH_VULKAN = XDG_RUNTIME_DIR="$${XDG_RUNTIME_DIR:-$(CURDIR)/target}"
demo-gpu:
	@sh scripts/setup.sh vulkan
	$(WITH_VULKAN) cargo run --locked --release --package tracing-gpu-demo-gpu

# It runs until it is interrupted. `make serve TRACING_GPU_LISTEN=0` takes any free port.
TRACING_GPU_LISTEN ?= 9464
serve:
	TRACING_GPU_LISTEN='$(TRACING_GPU_LISTEN)' cargo run --locked --release --package tracing-gpu-server

# The first build takes about ten minutes on two cores, and the first run downloads 270 MB.
candle: setup
	cargo run --locked --release --manifest-path examples/candle/Cargo.toml -- --compare

# It needs Rust 1.95, and the first build takes about ten minutes on two cores.
burn:
	@sh scripts/setup.sh vulkan
	$(WITH_VULKAN) cargo run --locked --release --manifest-path examples/burn/Cargo.toml

test: setup loom abort max-level unload test-wgpu target/libcuda/libcuda.so
	cargo test --locked --all-features
	sh tests/gpu/test-run.sh
	@# These tests are of a build that lacks features.
	cargo test --locked --no-default-features --test suite -- bad_settings
	for example in demo query_engine ranks; do \
		TRACING_GPU_REPORT=none cargo run --locked --all-features --example $$example || exit 1; \
	done
	@# The stand-in driver runs no kernel, so this example must notice that its sums are wrong.
	! $(WITH_TEST_DRIVER) cargo run --locked --all-features --example cuda 2>target/libcuda/example.log
	grep 'error: only 0 of .* sums are right' target/libcuda/example.log

test-wgpu:
	@sh scripts/setup.sh lavapipe
	$(WITH_VULKAN) cargo test --locked --package tracing-gpu-wgpu --package tracing-gpu-demo-gpu

# The optimised suite and the example server name the same packages and features, so that they share
# one build of the library. It has the listener and the flight recorder, and no exporter.
RELEASE = --locked --release --package tracing-gpu --package tracing-gpu-server --features tracing-gpu/kernels,tracing-gpu/cuda
test-release: setup
	cargo test $(RELEASE) --test suite

# Clients and servers share two cores in CI, and a debug build would fall behind its load.
release-server: setup
	cargo build $(RELEASE) --bin server --example expose

lint: setup
	for crate in . examples/burn examples/candle tests/consumer; do \
		cargo fmt --check --all --manifest-path $$crate/Cargo.toml || exit 1; \
	done
	cargo clippy --locked --all-targets --test gpu --test soak --all-features -- -D warnings
	@# With an example named, the dependencies get the features that they had in the line above.
	RUSTDOCFLAGS="-D warnings" cargo doc --locked --no-deps --all-features --lib --example ranks
	RUSTDOCFLAGS="-D warnings" cargo doc --locked --no-deps --package tracing-gpu-wgpu
	for features in "" $(FEATURES); do \
		cargo clippy --locked --all-targets --no-default-features --features "$$features" -- -D warnings || exit 1; \
	done
	cargo clippy --locked --all-targets $(MEMBERS_TESTED_ALONE:%=--package tracing-gpu-%) -- -D warnings
	for member in $(OTHER_MEMBERS) "overhead --features timeline"; do \
		cargo clippy --locked --all-targets --package tracing-gpu-$$member -- -D warnings || exit 1; \
	done
	for crate in examples/burn examples/candle tests/consumer; do \
		cargo clippy --all-targets --manifest-path $$crate/Cargo.toml $(SHARE_TARGET) -- -D warnings || exit 1; \
	done

loom:
	cargo test --locked --package tracing-gpu-loom --config profile.dev.opt-level=1

abort: setup
	cargo run --locked --package tracing-gpu-abort --config 'profile.dev.panic="abort"'

max-level:
	cargo run --locked --package tracing-gpu-max-level --features tracing/max_level_info

unload: setup
	cargo build --locked --package tracing-gpu-unload
	cargo run --locked --package tracing-gpu-unload

cross:
	sh scripts/cross.sh

valgrind: setup
	sh scripts/valgrind.sh

soak: setup target/libcuda/libcuda.so
	$(WITH_TEST_DRIVER) cargo test --locked --release --all-features --test soak

fuzz:
	sh scripts/fuzz.sh

# It installs Chromium if it is missing, and needs Node.js.
test-html: setup
	sh scripts/test-html.sh

# It unpacks Debian's Prometheus into the build folder, and needs Python.
test-fleet: release-server
	sh scripts/test-fleet.sh

# It unpacks Debian's nginx into the build folder, and needs Python.
test-proxy: release-server
	sh scripts/test-proxy.sh

# It fails where there is no GPU. `make test-gpu CHECKS='idle:: cublas'` runs only some of the checks.
test-gpu: gpu-binaries
	sh target/gpu/run.sh target/gpu-results $(CHECKS)

gpu-binaries:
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

# How code falls into units decides what is inlined in the registry. That moves the baseline by 8%
# between builds, and one unit gives its fastest form.
ONE_UNIT = --config profile.release.package.tracing-gpu-overhead.codegen-units=1
OVERHEAD = --locked --release --package tracing-gpu-overhead $(ONE_UNIT)
bench: setup
	cargo run $(OVERHEAD)

# It compares two builds, one of which lacks the feature.
bench-timeline: setup
	cargo build $(OVERHEAD)
	lean="$${CARGO_TARGET_DIR:-target}/release/overhead"; cp "$$lean" "$$lean-lean" && \
		cargo run $(OVERHEAD) --features timeline -- --timeline "$$lean-lean"

# `make bench-against COMMIT=main` compares the working tree with that commit, in one run.
COMMIT ?= HEAD
bench-against: setup
	rm -rf target/against/tree && mkdir -p target/against/tree
	git archive '$(COMMIT)' | tar -x -m -C target/against/tree
	@# In a commit that has no workspace, the benchmark has no lock file either.
	cp target/against/tree/Cargo.lock target/against/tree/benches/overhead
	cargo build --release --manifest-path target/against/tree/benches/overhead/Cargo.toml --target-dir target/against $(ONE_UNIT)
	cargo run $(OVERHEAD) -- --against target/against/release/overhead

# These share one build of the library.
BENCH = cargo bench --locked --all-features --bench
bench-export bench-in-flight bench-kernels bench-live bench-merge bench-queues bench-slow-calls: setup
	$(BENCH) $(subst -,_,$(@:bench-%=%))

bench-cuda: setup target/libcuda/libcuda.so
	$(WITH_TEST_DRIVER) $(BENCH) cuda

bench-server:
	cargo run --locked --release --package tracing-gpu-server --example cost

bench-wgpu:
	@sh scripts/setup.sh lavapipe
	$(WITH_VULKAN) cargo bench --locked --package tracing-gpu-wgpu --bench passes

bench-candle: setup
	cargo run --locked --release --manifest-path examples/candle/Cargo.toml -- --slowdown 1000

# The demo is the smallest program that needs libclang, and other targets reuse what its check builds.
setup:
	@sh scripts/setup.sh libclang cargo check --quiet --locked --package tracing-gpu-demo
	@sh scripts/setup.sh openssl

target/libcuda/libcuda.so: $(wildcard tests/libcuda/*)
	mkdir -p $(@D)
	$(CC) -std=gnu11 -O2 -Wall -Wextra -Werror -shared -fPIC -pthread -Wl,-soname,libcuda.so.1 \
		tests/libcuda/*.c -o $@.1
	ln -sf libcuda.so.1 $@
