//! Jobs that give speeds, with real processes and on the virtual clock.

use serde_json::{Value, json};

use crate::harness::{Lab, TTCCD, has_all, repo, run, until};

const CLUSTER: &str = "
[[node]]
name = 'fast'
cores = 4
memory = '4G'
gpus = { a100 = 1 }
[[node]]
name = 'slow'
cores = 4
memory = '4G'
gpus = { t4 = 1 }
";

#[test]
fn a_limit_stretches_on_a_slower_card() {
    let lab = Lab::simulate(CLUSTER);
    lab.write("job.sh", "#!/bin/sh\n#TTCC --speed a100=1,t4=0.25 --time 0.5s\nexec sleep 100\n");
    let id = lab.tell("submit --gpus t4:1 job.sh");
    let ended = lab.reach(id.trim(), "TIMEOUT");
    assert_eq!(ended["request"]["speed"], "a100=1,t4=0.25");
    assert!(ended["finish"].as_f64().unwrap() - ended["start"].as_f64().unwrap() >= 1.9, "{ended}");
}

#[test]
fn a_long_job_waits_for_the_fast_card_and_says_how_to_take_the_slow_one() {
    let lab = Lab::simulate(CLUSTER);
    let holder = lab.gated("--gpus a100:1 --time 1h", "go");
    lab.reach(&holder, "RUNNING");
    let long = lab.sh("--gpus 1 --time 10h --speed a100=1,t4=0.2", "echo $TTCC_GPUS");
    let easygoing = lab.sh("--gpus 1 --time 10h --speed a100=1,t4=0.95", "echo $TTCC_GPUS");
    lab.says(&easygoing, "t4:1");
    until("it holds out", || lab.reason(&long) == "waiting for a faster GPU: a100");
    assert_eq!(lab.ask(&format!("why {long} --json")).json()["cause"], "faster_gpu");
    let remedy = format!("update {long} --gpus t4:1");
    has_all(&lab.tell(&format!("why {long}")), &["could start now on t4", "sooner", &remedy]);

    let impatient = lab.sh("--gpus 1 --time 10h --speed a100=1,t4=0.2", "echo $TTCC_GPUS");
    lab.tell(&format!("update {impatient} --gpus t4:1"));
    lab.says(&impatient, "t4:1");
    lab.open("go");
    lab.says(&long, "a100:1");
}

#[test]
fn two_running_jobs_swap_cards_and_both_finish() {
    let lab = Lab::simulate(CLUSTER);
    let script =
        "trap 'echo saved; exit 75' USR1; echo on $TTCC_GPUS; until [ -e go ]; do sleep 0.05; done";
    let submit = |speed: &str| {
        lab.sh(
            &format!("--gpus 1 --time 5h --preemptible --signal B:USR1@30 --speed {speed}"),
            script,
        )
    };
    // An administrator's priority keeps the first job on the fast card until both are running.
    lab.tell("drain slow");
    let easygoing = submit("a100=1,t4=0.9");
    lab.says(&easygoing, "on a100:1");
    lab.tell(&format!("update {easygoing} --priority 1"));
    lab.tell("resume slow");
    let needy = submit("a100=1,t4=0.1");
    lab.says(&needy, "on t4:1");
    lab.tell(&format!("update {easygoing} --priority 0"));

    lab.says(&easygoing, "on a100:1\nsaved\non t4:1");
    lab.says(&needy, "on t4:1\nsaved\non a100:1");
    lab.open("go");
    lab.ctl(&["wait", &easygoing, &needy]).ok();
    let trade = "cycle 1: job 2 gave up t4:1 on slow (speed 0.1) for a100:1 on fast (speed 1); \
                 job 1 gave up a100:1 on fast (speed 1) for t4:1 on slow (speed 0.9); job 2 gains more";
    for id in [&easygoing, &needy] {
        has_all(&lab.tell(&format!("show {id}")), &[trade]);
    }
}

#[test]
fn a_bad_speed_is_refused_with_its_remedy() {
    let lab = Lab::paused(&format!("[scheduler]\nmax_time = '10h'\n{CLUSTER}"), &[]);
    let submit = |options: &str| lab.try_submit(options, &["true"]);
    for bad in ["0", "-1", "nan", "quick"] {
        submit(&format!("--gpus 1 --speed t4={bad}"))
            .fails(2, &["is not a speed", "0.001 to 1000"]);
    }
    submit("--gpus 1 --speed a10=1").fails(1, &["no node has that type", "did you mean 'a100'"]);
    submit("--speed t4=1").fails(2, &["asks for none"]);
    submit("--gpus a100:1 --speed t4=1").fails(1, &["add a100=N"]);
    submit("--gpus 1 --speed a100=1,t4=0.25 --time 5h")
        .fails(1, &["20h at speed 0.25", "at most 2h30m"]);
    submit("--gpus a100:1 --speed a100=1,t4=0.25 --time 5h --hold").ok();

    // With no limit of its own, it gets all that the slowest type allows.
    let id = lab.submit("--gpus 1 --speed a100=2,*=0.5", &["true"]);
    assert_eq!(
        (&lab.job(&id)["time_limit"], &lab.job(&id)["attempt_limit"]),
        (&json!(18_000), &json!(9000))
    );
}

#[test]
fn speeds_are_suggested_from_finished_jobs() {
    let lab = Lab::paused(CLUSTER, &[]);
    has_all(&lab.ask("speeds").err, &["has completed on two types"]);
    // On a virtual clock, a job takes its whole limit.
    for (gpu_type, time) in [("a100", "10m"), ("a100", "11m"), ("a100", "12m"), ("t4", "44m")] {
        lab.submit(&format!("--name train --gpus {gpu_type}:1 --time {time}"), &["true"]);
    }
    lab.submit("--name other --gpus t4:1 --time 1m", &["true"]);
    lab.advance("2h");
    let text = lab.tell("speeds");
    has_all(&text, &["train on 1 GPU: --speed a100=1,t4=0.25\n", "first guess, from 1 run on t4"]);
    assert!(!text.contains("other"));
    has_all(&lab.tell("speeds other"), &["only one type"]);
    let found = lab.ask("speeds train --json").json();
    assert_eq!(
        (&found[0]["speed"], &found[0]["types"][0]["runs"]),
        (&json!("a100=1,t4=0.25"), &json!(3))
    );
}

#[test]
fn the_manuals_recipe_measures_a_script_on_each_type() {
    let manual = std::fs::read_to_string(repo("docs/speeds.md")).unwrap();
    let recipe = manual.lines().find(|line| line.starts_with("ttctl wait $(for type")).unwrap();
    let lab = Lab::simulate(&CLUSTER.replace("{ a100 = 1 }", "{ a100 = 1, h100 = 1 }"));
    lab.write("train.sh", "#!/bin/sh\n");
    let folder = std::path::Path::new(TTCCD).parent().unwrap().display();
    let printed =
        run(lab.command("sh").args(["-c", &format!("PATH={folder}:$PATH; {recipe}")])).ok();
    has_all(&printed, &["trial on 1 GPU: --speed ", "h100=", "a100=", "t4="]);
}

#[test]
fn each_attempt_is_a_row_and_a_restart_takes_a_minute() {
    let lab = Lab::empty();
    lab.write("c.toml", CLUSTER);
    lab.write(
        "t.csv",
        "job_id,submit,runtime,time_limit,gpus,user,speed,true_speed,preemptible\n\
         a,0,10000,20000,1,ann,a100:1|t4:0.9,a100:1|t4:0.5,true\n\
         b,1000,4000,5000,1,bob,a100:2|t4:0.1,,\n",
    );
    lab.replay(&["--config", "c.toml", "--trace", "t.csv", "--attempts-out", "a.csv"]).ok();
    assert_eq!(
        lab.read("a.csv"),
        "job_id,start,finish,nodes,gpus,end\n\
         a,0.000,1000.000,fast,a100:1,MOVED\n\
         a,1000.000,19060.000,slow,t4:1,COMPLETED\n\
         b,1000.000,3000.000,fast,a100:1,COMPLETED\n"
    );
    // With no cluster file, the types come from the speeds.
    assert_eq!(lab.replay(&["--trace", "t.csv", "--json"]).json()["rejected"], 0);
}

#[test]
fn the_study_finds_that_each_part_of_the_policy_pays() {
    let lab = Lab::empty();
    let results =
        lab.replay(&["--experiment", "mixed-gpus", "--seeds", "1", "--out", "r", "--json"]).json();
    for part in ["order", "choice_of_type", "moves"] {
        assert!(results["ablation"][part].as_f64().unwrap() > 1.0, "{}", results["ablation"]);
    }
    let rows = results["summary"].as_array().unwrap();
    assert!(rows.iter().all(|row: &Value| row["jobs"] == 1000 && row["timed_out"] == 0));
    assert_eq!(lab.rows("r/table.csv").len(), rows.len());
    has_all(&lab.read("r/completion.svg"), &["synthetic trace", "ttcc, all moving"]);

    lab.write("t.csv", "submit,runtime,gpus\n0,1,1\n");
    lab.replay(&["--experiment", "mixed-gpus", "--trace", "t.csv"]).fails(1, &["gives speeds"]);
}

#[test]
fn a_job_does_not_wait_for_a_fast_card_that_is_going_into_maintenance() {
    let lab = Lab::paused(CLUSTER, &[]);
    lab.tell("reserve upgrade --maintenance --nodes fast --start 1h --duration 100h");
    let id = lab.submit("--gpus 1 --time 2h --speed a100=1,t4=0.3", &["true"]);
    assert_eq!(lab.job(&id)["gpus"], json!({ "t4": 1 }));
}

#[test]
fn no_job_is_moved_to_where_it_was_or_stopped_as_it_starts() {
    let lab = Lab::empty();
    let node = |name, gpus| format!("[[node]]\nname = '{name}'\ncores = 8\ngpus = {{ {gpus} }}\n");
    let nodes = [node("fast", "a100 = 2"), node("mid", "v100 = 2, t4 = 1"), node("slow", "t4 = 2")];
    lab.write("c.toml", nodes.concat());
    lab.write(
        "t.csv",
        "submit,runtime,time_limit,gpus,nodes,cores,speed,user,qos,preemptible,no_requeue,mix_gpus\n\
         5040,3600,3960,2,1,2,a100:0.1,u2,gold,true,,true\n\
         9300,20000,,1,2,4,a100:0.05|v100:0.05|t4:0.1,u0,silver,,,\n\
         12960,600,,2,1,7,a100:0.3|t4:0.05,u0,gold,,,\n\
         12960,90000,450000,2,1,4,a100:0.1,u1,silver,true,,\n\
         17160,90000,99000,1,2,1,,u3,bronze,true,true,false\n\
         17760,20000,100000,1,2,2,t4:0.05|a100:0.1|v100:0.9,u3,silver,true,,\n\
         28560,90000,99000,1,1,1,a100:2.5|v100:0.3|t4:0.05,u2,bronze,true,,\n\
         34020,90000,99000,1,1,2,a100:0.5|t4:0.9,u3,silver,,,\n",
    );
    lab.replay(&["--config", "c.toml", "--trace", "t.csv", "--attempts-out", "a.csv"]).ok();
    let attempts = lab.rows("a.csv");
    assert!(attempts.iter().all(|attempt| attempt["start"] != attempt["finish"]), "{attempts:?}");
    let moves: Vec<_> = attempts.windows(2).filter(|pair| pair[0]["end"] == "MOVED").collect();
    assert!(!moves.is_empty());
    assert!(moves.iter().all(|pair| pair[0]["gpus"] != pair[1]["gpus"]), "{moves:?}");
}

#[test]
fn bids_reach_every_node_of_a_large_cluster_within_a_few_passes() {
    const FAST_NODES: u32 = 255;
    let lab = Lab::empty();
    lab.write("c.toml", CLUSTER.replace("'fast'", &format!("'fast[1-{FAST_NODES}]'")));
    for easygoing in [10, 100, 170, 250] {
        let mut trace =
            String::from("job_id,submit,runtime,time_limit,cores,gpus,speed,preemptible\n");
        for holder in 0..FAST_NODES {
            let speed = if holder == easygoing { "a100:1|t4:0.95" } else { "a100:1" };
            trace += &format!("holder{holder},{holder},90000,90000,1,1,{speed},true\n");
        }
        trace += "needy,5000,90000,90000,1,1,a100:1|t4:0.01,\n";
        // Each of these causes a pass, and four passes look at all the nodes between them.
        for submit in 5001..5004 {
            trace += &format!("brief{submit},{submit},1000,1000,1,0,,\n");
        }
        lab.write("t.csv", trace);
        lab.replay(&["--config", "c.toml", "--trace", "t.csv", "--jobs-out", "j.csv"]).ok();
        let needy = lab.rows("j.csv").into_iter().find(|row| row["job_id"] == "needy").unwrap();
        assert!(needy["start"].parse::<f64>().unwrap() < 5004.0, "{easygoing}: {needy:?}");
    }
}
