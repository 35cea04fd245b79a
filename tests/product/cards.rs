//! GPUs as real servers have them, against a stub of NVML.

use nix::sys::signal::Signal::SIGTERM;
use serde_json::{Value, json};

use crate::harness::{Lab, has_all, run, until};
use crate::stubs::{gpu_lab, node_with_gpus, with_nvml};

const A100: &str = "NVIDIA A100-SXM4-40GB,40\n";
const SHOW_CARDS: &str = "echo $CUDA_VISIBLE_DEVICES";

fn declared(gpus: &str) -> String {
    format!("[[node]]\nname = 'n1'\ncores = 16\nmemory = '4G'\ngpus = {{ {gpus} }}")
}

#[track_caller]
fn until_free(lab: &Lab, gpus: Value) {
    until(&format!("{gpus} are free"), || lab.nodes()[0]["free_gpus"] == gpus);
}

/// What a job with these options prints.
#[track_caller]
fn output_of(lab: &Lab, options: &str, script: &str) -> String {
    let id = lab.sh(options, script);
    lab.reach(&id, "COMPLETED");
    lab.output(&id).trim().into()
}

#[test]
fn cards_are_found_through_nvml_and_numbered_in_the_order_of_the_bus() {
    let lab = gpu_lab("");
    let _agent = node_with_gpus(&lab, "simulate");
    assert_eq!(lab.nodes()[0]["gpus"], json!({"a100": 1, "t4": 1}));
    for (options, visible) in [("--gpus a100:1", "0"), ("--gpus t4:1", "1"), ("", "")] {
        let output = output_of(&lab, options, "echo \"$CUDA_DEVICE_ORDER:$CUDA_VISIBLE_DEVICES\"");
        assert_eq!(output, format!("PCI_BUS_ID:{visible}"));
    }
}

#[test]
fn a_card_that_falls_off_the_bus_does_not_eat_the_queue_and_comes_back() {
    let lab = gpu_lab(&declared("a100 = 2"));
    lab.write("cards", A100.repeat(2));
    let agent = node_with_gpus(&lab, "simulate");
    lab.open("lost-0");
    let tasks = lab.sh("--array 1-20 --gpus 1", "[ $CUDA_VISIBLE_DEVICES != 0 ]");
    lab.ctl(&["wait", &tasks]).ok();
    has_all(&lab.tell("nodes"), &["GPU 0", "does not answer"]);

    // After a restart, the lost card must not hide the other.
    agent.stop(SIGTERM);
    lab.node_reaches("n1", "DOWN");
    let _agent = node_with_gpus(&lab, "simulate");
    until_free(&lab, json!({"a100": 1}));
    let both = lab.sh("--gpus 2", "true");
    assert_eq!(output_of(&lab, "--gpus 1", "echo $TTCC_GPU_UUIDS"), "GPU-2");
    assert_eq!(lab.state(&both), "PENDING");
    lab.remove("lost-0");
    lab.reach(&both, "COMPLETED");
}

#[test]
fn a_job_that_fails_with_its_card_is_run_again_on_another() {
    let lab = gpu_lab("");
    lab.write("cards", A100.repeat(2));
    let _agent = node_with_gpus(&lab, "simulate");
    let id = lab.sh(
        "--gpus 1 --cpus 0.5 --requeue",
        "[ $CUDA_VISIBLE_DEVICES != 0 ] || { touch ecc-0; exit 1; }",
    );
    assert_eq!(lab.reach(&id, "COMPLETED")["restarts"], 1);
    has_all(lab.nodes()[0]["cards"][0]["withheld"].as_str().unwrap(), &["2 uncorrectable"]);
    lab.remove("ecc-0");
    until_free(&lab, json!({"a100": 2}));
}

#[test]
fn a_declared_card_that_is_not_there_is_not_invented() {
    let lab = gpu_lab(&declared("a100 = 4"));
    lab.write("cards", A100.repeat(4));
    lab.open("hidden-3");
    let _agent = node_with_gpus(&lab, "simulate");
    assert_eq!(lab.nodes()[0]["free_gpus"], json!({"a100": 3}));
    let all = lab.sh("--gpus 4", SHOW_CARDS);
    assert_eq!(lab.state(&all), "PENDING");
    lab.remove("hidden-3");
    lab.reach(&all, "COMPLETED");
    assert_eq!(lab.output(&all), "0,1,2,3\n");
}

#[test]
fn no_card_is_leased_while_the_driver_does_not_work() {
    let lab = gpu_lab(&declared("a100 = 1, t4 = 1"));
    lab.open("mismatch");
    let _agent = node_with_gpus(&lab, "simulate");
    assert_eq!(lab.nodes()[0]["free_gpus"], json!({"a100": 0, "t4": 0}));
    has_all(&lab.tell("nodes"), &["driver does not work"]);
    let waiting = lab.sh("--gpus t4:1", SHOW_CARDS);
    lab.remove("mismatch");
    lab.reach(&waiting, "COMPLETED");
    assert_eq!(lab.output(&waiting), "1\n");
}

#[test]
fn a_display_adapter_among_the_cards_is_never_leased_as_one_of_them() {
    for config in [declared("a100 = 4"), String::new()] {
        let lab = gpu_lab(&config);
        lab.write("cards", [A100, A100, A100, "NVIDIA DGX Display,4\n", A100].concat());
        let _agent = node_with_gpus(&lab, "simulate");
        assert_eq!(lab.nodes()[0]["gpus"], json!({"a100": 4}));
        assert_eq!(output_of(&lab, "--gpus 4", SHOW_CARDS), "0,1,2,4");
    }
}

#[test]
fn cards_of_one_type_are_told_apart_by_their_memory() {
    let lab = gpu_lab("");
    let large = "NVIDIA A100-SXM4-80GB,80\n";
    lab.write("cards", [A100, large, large].concat());
    let _agent = node_with_gpus(&lab, "simulate");
    assert_eq!(lab.nodes()[0]["gpus"], json!({"a100": 3}));
    assert_eq!(output_of(&lab, "--gpus a100:2", SHOW_CARDS), "1,2");
    assert_eq!(output_of(&lab, "--gpus 1 --gpu-memory 80G", SHOW_CARDS), "1");
    assert_eq!(output_of(&lab, "--gpus 1 --gpu-memory 40G", SHOW_CARDS), "0");
    assert_eq!(output_of(&lab, "--gpus 3 --mix-gpus", SHOW_CARDS), "0,1,2");
    lab.try_submit("--gpus 1 --gpu-memory 81G", &["true"]).fails(1, &["80G"]);
}

#[test]
fn mig_instances_are_leased_by_uuid_and_a_drained_node_can_be_divided() {
    let lab = gpu_lab("");
    lab.write("cards", A100.repeat(2));
    let _agent = node_with_gpus(&lab, "simulate");
    assert!(lab.path("open").exists());
    lab.tell("drain n1");
    until("the agent lets go of the driver", || !lab.path("open").exists());
    lab.open("mig-1");
    lab.tell("resume n1");
    until_free(&lab, json!({"a100": 1, "a100_3g.20gb": 2}));
    let first = lab.gated_after(SHOW_CARDS, "--gpus a100_3g.20gb:1 --cpus 0.5", "go");
    lab.says(&first, "MIG-102\n");
    assert_eq!(output_of(&lab, "--gpus a100_3g.20gb:1 --cpus 0.5", SHOW_CARDS), "MIG-202");
    assert_eq!(output_of(&lab, "--gpus a100:1 --cpus 0.5", "echo $TTCC_GPU_UUIDS"), "GPU-1");
}

#[test]
fn linked_cards_are_leased_together_and_hooks_are_told_which() {
    let lab = Lab::empty();
    let prolog = lab.program(
        "prolog",
        &format!("echo $TTCC_GPU_INDICES $TTCC_GPU_UUIDS >{}", lab.path("told").display()),
    );
    let hooked = gpu_lab(&format!("[hooks]\nprolog = '{prolog}'\n{}", declared("a100 = 4")));
    hooked.write("cards", A100.repeat(4));
    hooked.open("pairs");
    let _agent = node_with_gpus(&hooked, "simulate");
    let single = hooked.gated("--gpus 1", "go");
    hooked.says(&single, "start");
    assert_eq!(output_of(&hooked, "--gpus 2", SHOW_CARDS), "2,3");
    assert_eq!(lab.read("told"), "2,3 GPU-3,GPU-4\n");
}

#[test]
fn a_card_on_which_a_stranger_computes_is_not_leased_but_a_desktops_is() {
    let lab = gpu_lab("");
    lab.write("cards", A100.repeat(4));
    lab.write("compute-0", "python,4000");
    lab.write("compute-1", "gnome-remote-desktop-daemon,400");
    lab.write("compute-2", "small,30");
    lab.open("compute-3");
    lab.open("graphics-3");
    let _agent = node_with_gpus(&lab, "simulate");
    assert_eq!(lab.nodes()[0]["foreign_gpus"], json!([0]));
    assert_eq!(lab.nodes()[0]["free_gpus"], json!({"a100": 3}));
    has_all(&lab.tell("nodes"), &["pid 4242 (python)"]);
    let all = lab.sh("--gpus 4", "true");
    assert_eq!(lab.state(&all), "PENDING");
    lab.remove("compute-0");
    lab.reach(&all, "COMPLETED");
}

#[test]
fn check_names_each_card_and_each_problem_with_its_remedy() {
    let lab = Lab::empty();
    lab.write("cards", [A100, "NVIDIA DGX Display,4\n"].concat());
    let check = |more: &[&str]| {
        let mut ttagent = lab.command(&lab.programs.ttagent);
        run(ttagent.envs(with_nvml(&lab)).args(["--check", "--state-dir", "new"]).args(more))
    };
    has_all(&check(&[]).ok(), &["a100 with 40G", "drives a screen", "will be enforced"]);
    assert!(!lab.path("new").exists());

    lab.open("ecc-0");
    let ran = check(&["--json"]);
    assert_eq!(ran.code, Some(1));
    let findings: Vec<Value> = serde_json::from_str(&ran.out).unwrap();
    let problems: Vec<_> =
        findings.iter().filter(|finding| finding["level"] == "problem").collect();
    assert!(problems.len() == 1 && problems[0]["subject"] == "GPU 0", "{findings:?}");
    assert!(
        findings.iter().all(|finding| (finding["level"] == "ok") == finding["remedy"].is_null())
    );
}

/// Two partitions of an MI300, which share a serial number, and a Ryzen's graphics.
const KFD_TREE: &str = r#"mount -t tmpfs none /sys/class
number=0
for card in "90402 255" "90402 255" "100306 0"; do
    dir=/sys/class/kfd/kfd/topology/nodes/$number
    mkdir -p $dir
    printf 'simd_count 4\ngfx_target_version %s\nunique_id %s\n' $card >$dir/properties
    echo drm_render_minor $((128 + number)) >>$dir/properties
    number=$((number + 1))
done
exec "$@""#;

#[test]
#[ignore = "needs root"]
fn as_root_each_amd_rank_has_a_gpu_and_integrated_graphics_is_left_out() {
    let lab = gpu_lab("[[node]]\nname = 'n1'\ncores = 4");
    let mut agent = lab.command("unshare");
    agent.args(["--mount", "sh", "-ec", KFD_TREE, "sh", &lab.programs.ttagent]);
    let _agent = lab.spawn(agent.args(lab.ttagent("n1").get_args()).args(["--leases", "simulate"]));
    let node = lab.node_reaches("n1", "UP");

    let show = "echo $SLURM_PROCID $ROCR_VISIBLE_DEVICES $CUDA_VISIBLE_DEVICES";
    let printed =
        run(lab.slurm("srun").args(["-n2", "--gpus-per-task=gfx942:1", "sh", "-c", show])).ok();
    let mut ranks: Vec<_> = printed.lines().collect();
    ranks.sort_unstable();
    assert_eq!(ranks, ["0 0 0", "1 1 0"]);
    assert_eq!(node["gpus"], json!({"gfx942": 2}));
    assert_ne!(node["cards"][0]["uuid"], node["cards"][1]["uuid"]);
}
