//! Tests that `klab new` finds a launch that runs for kernels that make that hard.

use crate::common::{Folder, Output};

/// Drafts a workspace for a file, asserts that it runs, and returns its text.
#[track_caller]
fn running_draft(name: &str, source: &str) -> String {
    let folder = Folder::new();
    folder.write(name, source).klab(&["new", name, "-o", "w.yaml"]).exits(0);
    let text = folder.read("w.yaml");
    let result = folder.klab(&["run", "w.yaml"]);
    assert_eq!(result.code, Some(0), "{text}\n{}", result.stderr);
    text
}

fn ptx(params: &str, body: &str) -> String {
    format!(
        ".version 8.0\n.target sm_90\n.address_size 64\n.entry k({params}) {{\n\
         .reg .b64 %a<4>; .reg .b32 %r<4>; .reg .pred %p;\n{body}\nret;\n}}\n"
    )
}

#[test]
fn a_buffer_grows_to_whatever_the_kernel_has_built_in_and_in_either_direction() {
    for (offset, expected) in [(20_000_000, "shape: 32768 * n"), (-4000, "{view: x_padded, offset: 1024}")] {
        let body = format!("ld.param.u64 %a0, [x]; st.global.u32 [%a0+{offset}], 1;");
        let text = running_draft("k.ptx", &ptx(".param .u64 x", &body));
        assert!(text.contains(expected), "{text}");
    }
}

#[test]
fn a_tensor_maps_box_is_what_the_kernel_waits_for() {
    let copy = |offset| {
        format!(
            "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes \
             [tile+{offset}], [%a0, {{%r0, %r0}}], [full];\n"
        )
    };
    let expect = |bytes| format!("mbarrier.expect_tx.shared.b64 [full], {bytes};\n");
    let computed = "mov.u32 %r1, %ntid.y; shl.b32 %r1, %r1, 11;";
    for (size, map_offset, middle, expected) in [
        (128, 0, expect("4096") + &copy(0), "[32, 32]"),
        (128, 0, copy(0) + &expect("4096"), "[32, 32]"),
        (128, 0, copy(0) + &expect("3072") + &copy(2048), "[12, 32]"),
        (128, 0, format!("{computed}{}{}", copy(0), expect("%r1")), "[16, 32]"),
        (256, 128, copy(0) + &expect("1024"), "[8, 32]"),
        (
            256,
            0,
            expect("1024") + &copy(0) + "add.u64 %a0, %a0, 128;" + &expect("3072") + &copy(1024),
            "[24, 32]",
        ),
    ] {
        let body = format!(
            ".shared .align 128 .b8 tile[4096]; .shared .align 8 .b64 full;\n\
             mov.b64 %a1, map; cvta.param.u64 %a1, %a1; add.u64 %a0, %a1, {map_offset}; mov.u32 %r0, %tid.x;\n\
             setp.ne.u32 %p, %r0, 0; @%p bra DONE;\nmbarrier.init.shared.b64 [full], 1; fence.proxy.async;\n{middle}\
             mbarrier.arrive.shared.b64 _, [full];\nWAIT: mbarrier.try_wait.parity.shared.b64 %p, [full], 0; @!%p bra WAIT;\nDONE:"
        );
        let text = running_draft("k.ptx", &ptx(&format!(".param .align 64 .b8 map[{size}]"), &body));
        assert!(text.contains(&format!("box: {expected}")), "{text}");
    }
}

#[test]
fn an_integer_that_is_no_size_and_a_block_that_the_kernel_insists_on_are_found() {
    let body = "ld.param.u32 %r0, [mode]; setp.gt.u32 %p, %r0, 1; @%p trap;";
    assert!(running_draft("k.ptx", &ptx(".param .u32 mode", body)).contains("{i32: 1}"));
    let body = "mov.u32 %r1, %tid.x; mov.u32 %r0, %ntid.x; setp.ne.u32 %p, %r0, 64; @%p trap;";
    assert!(running_draft("k.ptx", &ptx("", body)).contains("block: 64"));
    let body = "mov.u32 %r0, %ctaid.x; setp.ne.u32 %p, %r0, 0; @%p trap;";
    assert!(running_draft("k.ptx", &ptx("", body)).contains("grid: 1 "));
    let body = "mov.u32 %r0, %tid.x; mov.u32 %r1, %tid.y; mov.u32 %r2, %tid.z;";
    assert!(running_draft("k.ptx", &ptx("", body)).contains("block: 256 "));
}

#[test]
fn a_launch_that_writes_nothing_is_the_last_resort() {
    let kernel = |wanted| {
        let body = format!(
            "ld.param.u32 %r0, [mode]; ld.param.u64 %a0, [y]; setp.eq.u32 %p, %r0, {wanted}; @%p st.global.u32 [%a0], 1;"
        );
        running_draft("k.ptx", &ptx(".param .u32 mode, .param .u64 y", &body))
    };
    assert!(kernel(0).contains("{i32: 0}"));
    assert!(kernel(77).contains("but changed no buffer"));
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn a_whole_program_gives_a_draft_for_its_own_first_kernel_with_the_authors_names() {
    let source = "#include <cstdio>\n#include <vector>\n\
        __global__ void warmUp(int* y) { *y = 1; }\n\
        struct Rows { const float* const* starts; int count; };\n\
        template <class T> __global__ void gather(Rows rows, T* __restrict__ total, int width) {\n\
          if (threadIdx.x < rows.count) total[threadIdx.x] = rows.starts[threadIdx.x][width - 1];\n}\n\
        __global__ void later(int* y) { *y = 1; }\n\
        int main() { gather<<<1, 32>>>(Rows{}, (double*)nullptr, 4); }\n";
    let text = running_draft("k.cu", source);
    for line in ["entry: \"gather<double>\"", "total: {type: f64", "int width", "rows: {type: ptr"] {
        assert!(text.contains(line), "{text}");
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn an_instance_with_a_page_long_name_is_named_briefly() {
    let source = "template <class... T> struct Layout {};\nusing L = Layout<Layout<int, int, int>, Layout<int, int, int>>;\n\
        template <class A, class B, class C, int N> __global__ void k(int* y) { *y = N; }\n\
        template __global__ void k<L, L, L, 1>(int*);\ntemplate __global__ void k<L, L, L, 2>(int*);\n";
    let text = running_draft("k.cu", source);
    assert!(text.contains("entry: \"k<*1>*\""), "{text}");
}

#[test]
#[ignore = "needs NVRTC"]
fn a_tensor_map_after_a_smaller_parameter_is_aligned() {
    let source = r#"struct alignas(64) Map { char bytes[128]; };
        __global__ void k(int row, const __grid_constant__ Map map) {
          __shared__ alignas(128) float tile[256];
          asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %1}], [%2];"
                       ::"l"(&map), "r"(row), "r"((unsigned)__cvta_generic_to_shared(tile)));
          asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;");
        }"#;
    assert!(running_draft("k.cu", source).contains("{tensor_map: {buffer: map"));
}

#[test]
#[ignore = "needs NVRTC"]
fn textures_and_surfaces_get_buffers_of_their_geometry() {
    let source = r"
        struct Images { int width; cudaTextureObject_t sky; };
        __global__ void k(cudaTextureObject_t row, cudaTextureObject_t photo, cudaTextureObject_t stack, Images images,
                          cudaSurfaceObject_t out) {
            int x = threadIdx.x % images.width;
            float sum = tex1Dfetch<int>(row, x) + tex2D<float4>(photo, x, 1).w + tex2DLayered<float2>(stack, x, 1, 0).y;
            sum += texCubemap<float>(images.sky, 1, x, 0);
            surf2Dwrite(make_uchar4(sum, 1, 2, 3), out, 4 * x, 0);
        }";
    let draft = running_draft("k.cu", source);
    for expected in [
        "{texture: {buffer: row}}",
        "row: {type: i32, shape: n,",
        "{texture: {buffer: photo, channels: 4, filter: point}}",
        "photo: {type: f32, shape: [n, n, 4],",
        "{texture: {buffer: stack, layout: layered, channels: 2, filter: point}}",
        "images: {type: f32, shape: [6, n, n],",
        "{surface: {buffer: out, channels: 4}}",
        "out: {type: u8, shape: [n, n, 4],",
    ] {
        assert!(draft.contains(expected), "{expected} is not in {draft}");
    }
}

#[test]
fn a_kernel_may_need_a_single_thread_or_an_empty_structure() {
    let store = "ld.param.u64 %a1, [y]; st.global.u32 [%a1], 1;";
    let serial = format!("mov.u32 %r1, %tid.x; setp.ne.u32 %p, %r1, 0; @%p trap; {store}");
    assert_has(
        &running_draft("k.ptx", &ptx(".param .u64 y", &serial)),
        &["block: 1 ", "has a single thread"],
    );
    let check = "ld.param.u64 %a2, [links]; ld.global.v2.u32 {%r1, %r2}, [%a2]; add.u32 %r1, %r1, %r2;";
    let empty = format!("{check} setp.ne.u32 %p, %r1, 0; @%p trap; {store}");
    assert!(running_draft("k.ptx", &ptx(".param .u64 links, .param .u64 y", &empty)).contains("init: zeros"));
}

#[test]
fn a_size_that_was_lowered_after_a_time_out_says_so() {
    let body = "ld.param.u32 %r0, [size]; setp.gt.u32 %p, %r0, 64; SPIN: @%p bra SPIN;";
    let text = running_draft("k.ptx", &ptx(".param .u32 size", body));
    assert_has(&text, &["vars: {n: 64}", "`n` is small because a larger one took too long"]);
}

#[track_caller]
fn assert_has(text: &str, lines: &[&str]) {
    for line in lines {
        assert!(text.contains(line), "{line} is not in {text}");
    }
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn the_hosts_launch_gives_the_grid_the_block_and_the_settings() {
    let source = "__global__ void blur(float* y, const float* x, int rows, int width, int reach, float gain) {\n\
          int at = blockIdx.x * blockDim.x + threadIdx.x;\n\
          if (at < rows * width) y[at] = gain * x[at % width < reach ? at : at - reach];\n}\n\
        void launch(float* y, float* x, int rows, int width) {\n\
          const int reach = 2, threads = 96, all = rows * width;\n\
          blur<<<(all + threads - 1) / threads, threads>>>(y, x, rows, width, reach, 0.25f);\n}\n";
    let lines = [
        "grid: ((n * n) + 96 - 1) // 96  # from k.cu:7",
        "block: 96  # from k.cu:7",
        "{i32: 2}",
        "{f32: 0.25}",
        "y: {type: f32, shape: [n, n], access: write}",
    ];
    assert_has(&running_draft("k.cu", source), &lines);
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn a_launch_of_the_hosts_that_faults_is_not_taken() {
    let source = "__global__ void k(int* y) { __shared__ int row[64]; row[threadIdx.x] = 1; __syncthreads(); *y = row[*y]; }\n\
        void launch() { k<<<1, 1000>>>(nullptr); }\n";
    assert_has(&running_draft("k.cu", source), &["block: 64  # guess"]);
}

#[test]
#[ignore = "needs NVRTC"]
fn names_suggest_values_and_an_output_is_as_long_as_what_is_written() {
    let source = "__global__ void k(float* sums, const float* x, int rowStart, int end, float min, float max) {\n\
          int at = rowStart + blockIdx.x * blockDim.x + threadIdx.x;\n\
          if (at < end && threadIdx.x == 0) sums[blockIdx.x] = (x[at] - min) / (max - min);\n}\n";
    let lines = ["{i32: 0}", "{f32: 0.0}", "sums: {type: f32, shape: \"cdiv(n, 256)\""];
    assert_has(&running_draft("k.cu", source), &lines);
}

#[test]
#[ignore = "needs NVRTC"]
fn the_variables_that_the_host_would_set_are_filled_or_named() {
    let source = "struct Setup { int mode; };\n__constant__ Setup setup;\n__constant__ float taps[9], unused[4];\n\
        __constant__ int width;\n__constant__ int given = 3;\n__device__ double* table;\n\
        __global__ void k(float* y) { y[threadIdx.x % width] = taps[threadIdx.x % 9] + table[given] + setup.mode; }\n";
    let text = running_draft("k.cu", source);
    let lines = [
        "globals: {taps: taps_value, width: width_value, table: table_value}",
        "taps_value: {type: f32, shape: 9,",
        "table_target: {type: f64",
        "reads zeros from `setup`.",
    ];
    assert_has(&text, &lines);
}

#[test]
#[ignore = "needs NVRTC"]
fn a_template_that_nothing_instantiates_gets_arguments_that_compile() {
    let source = "namespace bits { template <class T, int THREADS> __global__ void flip(T* y) { y[threadIdx.x] ^= THREADS; } }";
    assert_has(&running_draft("k.cuh", source), &["entry: \"bits::flip<int, 256>\"", "never instantiates"]);
}

#[test]
#[ignore = "needs NVRTC"]
fn a_part_of_another_file_is_compiled_through_that() {
    let folder = Folder::new();
    folder.write("README.md", "").write("gpu/part.cu", "__global__ void wanted(real* y) { *y = 1; }\n");
    folder.write("gpu/all.h", "#include \"part.cu\"\n");
    folder.write(
        "main.cu",
        "typedef double real;\n__global__ void other(int* y) { *y = 1; }\n#include \"gpu/all.h\"\n",
    );
    folder.klab(&["new", "gpu/part.cu"]).exits(0).says("klab compiles main.cu, which includes it");
    assert_has(&folder.read("part.yaml"), &["kernel: main.cu", "entry: wanted", "y: {type: f64"]);
    folder.klab(&["run", "part.yaml"]).exits(0);
    folder
        .replace("gpu/part.cu", "= 1", "= onne")
        .klab(&["new", "gpu/part.cu", "-o", "-"])
        .exits(2)
        .says("part.cu:1");
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn a_file_for_a_later_gpu_is_drafted_for_that() {
    let folder = Folder::new();
    folder.write(
        "k.cu",
        "__global__ void k(int* y) { asm volatile(\"tcgen05.fence::before_thread_sync;\"); *y = 1; }",
    );
    folder.klab(&["new", "k.cu"]).exits(0).says("--gpu sm_100");
    folder.klab(&["run", "k.yaml", "--gpu", "sm_100"]).exits(0);
    folder.klab(&["new", "k.cu", "-o", "-", "--gpu", "h100"]).exits(2);
}

#[test]
#[ignore = "needs NVRTC and nvcc"]
fn the_makefile_chooses_among_headers_and_gives_nvccs_macros_by_any_name() {
    let folder = Folder::new();
    folder
        .write("README.md", "")
        .write("a/size.h", "#error not this one\n")
        .write("b/size.h", "#define SIZE 4\n");
    folder.write("app/Makefile", "CC = nvcc\nCFLAGS := -I../b -DVALUE=7\n");
    folder.write("app/k.cu", "#include \"size.h\"\n__global__ void k(int* y) { y[SIZE] = VALUE; }\n");
    folder.klab(&["new", "app/k.cu"]).exits(0);
    folder.klab(&["run", "k.yaml"]).exits(0).says("klab added -Ib -DVALUE=7");
}

#[test]
fn a_chain_of_pointers_is_a_cycle() {
    let body = format!(
        "ld.param.u64 %a0, [next]; {} ld.param.u64 %a1, [y]; st.global.u64 [%a1], %a0;",
        "ld.global.u64 %a0, [%a0];".repeat(5)
    );
    running_draft("k.ptx", &ptx(".param .u64 next, .param .u64 y", &body));
}

#[test]
fn the_smallest_launch_is_the_last_resort_and_a_draft_that_faults_is_not_called_ready() {
    let body = "ld.param.u32 %r0, [a]; ld.param.u32 %r1, [b]; or.b32 %r0, %r0, %r1; setp.ne.u32 %p, %r0, 0; @%p trap;";
    assert_has(
        &running_draft("k.ptx", &ptx(".param .u32 a, .param .u32 b", body)),
        &["No larger launch ran"],
    );
    let folder = Folder::new();
    folder.write("k.ptx", ptx("", "trap;"));
    folder
        .klab(&["new", "k.ptx"])
        .exits(0)
        .says("A trial on the CPU device ended with")
        .says("needs your help");
}

#[test]
fn with_no_compiler_one_command_installs_all_that_a_whole_program_needs() {
    let folder = Folder::new();
    folder.write("k.cu", "__global__ void k() {}\nint main() { k<<<1, 1>>>(); }\n");
    let output =
        Output::of(folder.command(&["new", "k.cu"]).env("KLAB_TOOLKIT", folder.path("none"))).exits(4);
    // pip has nvcc only from CUDA 13 on, and the machine's driver may be older.
    let parts = ["nvidia-cuda-nvcc==", "nvidia-nvvm==", "nvidia-cuda-nvrtc=="];
    let is_complete = parts.iter().all(|part| output.stderr.contains(part));
    assert!(is_complete || output.stderr.contains("pip has no nvcc"), "{}", output.stderr);
}
