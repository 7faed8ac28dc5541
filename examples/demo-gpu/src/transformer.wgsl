// The kernels of a transformer's block. Each matrix is stored by rows, with a row for each token.
// One invocation makes one number of `out`: the one at column `at.x` of row `at.y`.

struct Shape { rows: u32, inner: u32, columns: u32 }

@group(0) @binding(0) var<storage, read> shape: Shape;
@group(0) @binding(1) var<storage, read> a: array<f32>;
@group(0) @binding(2) var<storage, read> b: array<f32>;
@group(0) @binding(3) var<storage, read_write> out: array<f32>;

fn put(at: vec3u, value: f32) {
    out[at.y * shape.columns + at.x] = value;
}

// The dot product of a row of `a` with a row of `b`.
fn rows_dot(row_of_a: u32, row_of_b: u32) -> f32 {
    var sum = 0.0;
    for (var i = 0u; i < shape.inner; i++) {
        sum += a[row_of_a * shape.inner + i] * b[row_of_b * shape.inner + i];
    }
    return sum;
}

@compute @workgroup_size(64)
fn matmul(@builtin(global_invocation_id) at: vec3u) {
    put(at, rows_dot(at.y, at.x));
}

@compute @workgroup_size(64)
fn matmul_relu(@builtin(global_invocation_id) at: vec3u) {
    put(at, max(rows_dot(at.y, at.x), 0.0));
}

// How much token `at.y` attends to token `at.x`. It cannot see a later one.
@compute @workgroup_size(64)
fn scores(@builtin(global_invocation_id) at: vec3u) {
    put(at, select(0.0, exp(rows_dot(at.y, at.x) / f32(shape.inner)), at.x <= at.y));
}

// The mean of the rows of `b`, weighted by a row of the scores in `a`.
@compute @workgroup_size(64)
fn weighted_mean(@builtin(global_invocation_id) at: vec3u) {
    var sum = 0.0;
    var weights = 0.0;
    for (var i = 0u; i < shape.inner; i++) {
        let weight = a[at.y * shape.inner + i];
        sum += weight * b[i * shape.columns + at.x];
        weights += weight;
    }
    put(at, sum / weights);
}

@compute @workgroup_size(64)
fn add_tanh(@builtin(global_invocation_id) at: vec3u) {
    let i = at.y * shape.columns + at.x;
    put(at, tanh(a[i] + b[i]));
}
