//! The options of `sbatch`, `srun` and `salloc`.

use super::getopt::{OptionTable, Refused, refuse};

const COMMON: &str = "A,account= b,begin= D,chdir= M,clusters|cluster= comment= C,constraint= \
    cpus-per-gpu= c,cpus-per-task= deadline= d,dependency= x,exclude= exclusive? G,gpus= gpus-per-node= \
    gpus-per-task= gres= H,hold J,job-name= mem= mem-per-cpu= mem-per-gpu= mincpus= F,nodefile= w,nodelist= \
    nice? N,nodes= n,ntasks= ntasks-per-gpu= ntasks-per-node|tasks-per-node= O,overcommit p,partition= prefer= \
    q,qos= Q,quiet reservation= signal= t,time= m,distribution= gpu-bind= propagate? mail-type= mail-user=";
const FILES: &str = "e,error= export= i,input= open-mode= o,output=";

const HARMLESS: &str = "acctg-freq= contiguous cpu-freq= delay-boot= gres-flags= hint= \
    mem-bind= ntasks-per-core= ntasks-per-socket= s,oversubscribe profile= \
    spread-job switches= threads-per-core= time-min= use-min-nodes v,verbose \
    wait-all-nodes= wckey= gpu-freq= get-user-env? priority= tmp= power= cluster-constraint= bell no-bell \
    accel-bind= X,disable-status msg-timeout= quit-on-interrupt resv-ports? slurmd-debug= T,threads=";

const REFUSED: &[Refused] = &[
    refuse(
        "bb= bbf=",
        "copy the files in the script; $TMPDIR is on the node, and is the job's own",
    ),
    refuse(
        "bcast? bcast-exclude= compress? send-libs?",
        "keep the program on a file system that the nodes share",
    ),
    refuse("batch=", "use --constraint, which holds for all the job's nodes"),
    refuse(
        "container= container-image= container-mounts= container-workdir= container-name= container-env= \
         container-save= container-writable container-readonly container-remap-root no-container-remap-root \
         container-mount-home no-container-mount-home container-entrypoint no-container-entrypoint",
        "run `apptainer exec --nv IMAGE COMMAND` as the command; docs/editors.md shows how",
    ),
    refuse(
        "cores-per-socket= B,extra-node-info= sockets-per-node= gpus-per-socket=",
        "count by node, with --cpus-per-task and --gpus-per-node; a job's cores are chosen near its GPUs",
    ),
    refuse(
        "S,core-spec= thread-spec=",
        "leave it out; an administrator keeps cores back in the cluster file",
    ),
    refuse("export-file=", "set the variables first, or use --export"),
    refuse("uid= gid=", "run the command as that user, with sudo -u, or in that group, with sg"),
    refuse(
        "L,licenses=",
        "declare the licences as a node's devices, and ask with --gres=NAME:COUNT",
    ),
    refuse("mcs-label=", "use --exclusive to have nodes to yourself"),
    refuse("network=", "ask for nodes by their tags, with --constraint"),
    refuse("k,no-kill?", "use --requeue, which runs the job again if one of its nodes fails"),
    refuse("reboot", "ask an administrator to drain the node and restart it"),
    refuse(
        "x11?",
        "use `ttctl ssh-config`, and forward a port for VNC or Jupyter; docs/editors.md shows how",
    ),
    refuse("het-group=", "use --multi-prog, or a job for each part"),
    refuse(
        "prolog= epilog= task-prolog= task-epilog=",
        "run those commands in a script, around the program",
    ),
    refuse("Z,no-allocate", "use --jobid with --overlap, to enter a job that is running"),
    refuse("kill-command?", "leave it out; the command's steps fail once the job has ended"),
];

pub const SBATCH: OptionTable = OptionTable {
    used: &[
        COMMON,
        FILES,
        "a,array= ignore-pbs kill-on-invalid-dep= no-requeue parsable requeue test-only W,wait wrap=",
    ],
    harmless: HARMLESS,
    refused: REFUSED,
    variables: "SLURM_CLUSTERS:clusters SBATCH_ACCOUNT:account SBATCH_ACCTG_FREQ:acctg-freq SBATCH_ARRAY_INX:array \
        SBATCH_BATCH:batch SBATCH_CLUSTERS:clusters SBATCH_CONSTRAINT:constraint SBATCH_CONTAINER:container \
        SBATCH_CORE_SPEC:core-spec SBATCH_CPUS_PER_GPU:cpus-per-gpu SBATCH_DEBUG:verbose SBATCH_DELAY_BOOT:delay-boot \
        SBATCH_DISTRIBUTION:distribution SBATCH_ERROR:error SBATCH_EXCLUSIVE:exclusive SBATCH_EXPORT:export \
        SBATCH_GET_USER_ENV:get-user-env SBATCH_GPU_BIND:gpu-bind SBATCH_GPU_FREQ:gpu-freq SBATCH_GPUS:gpus \
        SBATCH_GPUS_PER_NODE:gpus-per-node SBATCH_GPUS_PER_TASK:gpus-per-task SBATCH_GRES:gres \
        SBATCH_GRES_FLAGS:gres-flags SBATCH_HINT:hint SBATCH_IGNORE_PBS:ignore-pbs SBATCH_INPUT:input \
        SBATCH_JOB_NAME:job-name SBATCH_MEM_BIND:mem-bind SBATCH_MEM_PER_CPU:mem-per-cpu SBATCH_MEM_PER_GPU:mem-per-gpu \
        SBATCH_MEM_PER_NODE:mem SBATCH_NETWORK:network SBATCH_NO_KILL:no-kill SBATCH_NO_REQUEUE:no-requeue \
        SBATCH_OPEN_MODE:open-mode SBATCH_OUTPUT:output SBATCH_OVERCOMMIT:overcommit SBATCH_PARTITION:partition \
        SBATCH_POWER:power SBATCH_PROFILE:profile SBATCH_QOS:qos SBATCH_REQ_SWITCH:switches SBATCH_REQUEUE:requeue \
        SBATCH_RESERVATION:reservation SBATCH_SIGNAL:signal SBATCH_SPREAD_JOB:spread-job SBATCH_THREAD_SPEC:thread-spec \
        SBATCH_THREADS_PER_CORE:threads-per-core SBATCH_TIMELIMIT:time SBATCH_USE_MIN_NODES:use-min-nodes \
        SBATCH_WAIT:wait SBATCH_WAIT_ALL_NODES:wait-all-nodes SBATCH_WAIT4SWITCH:switches SBATCH_WCKEY:wckey",
};

pub const SALLOC: OptionTable = OptionTable {
    used: &[COMMON, "I,immediate? no-shell"],
    harmless: HARMLESS,
    refused: REFUSED,
    variables: "SLURM_CLUSTERS:clusters SALLOC_ACCOUNT:account SALLOC_ACCTG_FREQ:acctg-freq SALLOC_BELL:bell \
        SALLOC_BURST_BUFFER:bb SALLOC_CLUSTERS:clusters SALLOC_CONSTRAINT:constraint SALLOC_CONTAINER:container \
        SALLOC_CORE_SPEC:core-spec SALLOC_CPUS_PER_GPU:cpus-per-gpu SALLOC_DEBUG:verbose SALLOC_DELAY_BOOT:delay-boot \
        SALLOC_EXCLUSIVE:exclusive SALLOC_GPU_BIND:gpu-bind SALLOC_GPU_FREQ:gpu-freq SALLOC_GPUS:gpus \
        SALLOC_GPUS_PER_NODE:gpus-per-node SALLOC_GPUS_PER_TASK:gpus-per-task SALLOC_GRES:gres \
        SALLOC_GRES_FLAGS:gres-flags SALLOC_HINT:hint SALLOC_IMMEDIATE:immediate SALLOC_JOB_NAME:job-name \
        SALLOC_KILL_CMD:kill-command SALLOC_MEM_BIND:mem-bind SALLOC_MEM_PER_CPU:mem-per-cpu \
        SALLOC_MEM_PER_GPU:mem-per-gpu SALLOC_MEM_PER_NODE:mem SALLOC_NETWORK:network SALLOC_NO_BELL:no-bell \
        SALLOC_NO_KILL:no-kill SALLOC_OVERCOMMIT:overcommit SALLOC_PARTITION:partition SALLOC_POWER:power \
        SALLOC_PROFILE:profile SALLOC_QOS:qos SALLOC_REQ_SWITCH:switches SALLOC_RESERVATION:reservation \
        SALLOC_SIGNAL:signal SALLOC_SPREAD_JOB:spread-job SALLOC_THREAD_SPEC:thread-spec \
        SALLOC_THREADS_PER_CORE:threads-per-core SALLOC_TIMELIMIT:time SALLOC_USE_MIN_NODES:use-min-nodes \
        SALLOC_WAIT_ALL_NODES:wait-all-nodes SALLOC_WAIT4SWITCH:switches SALLOC_WCKEY:wckey",
};

pub const SRUN: OptionTable = OptionTable {
    used: &[
        COMMON,
        FILES,
        "cpu-bind|cpu_bind= exact I,immediate? jobid= K,kill-on-bad-exit? l,label mpi= multi-prog overlap \
         E,preserve-env pty r,relative= test-only u,unbuffered W,wait=",
    ],
    harmless: HARMLESS,
    refused: REFUSED,
    variables: "SLURM_BCAST:bcast SLURM_CLUSTERS:clusters SLURM_CPU_BIND:cpu-bind SLURM_CPU_FREQ_REQ:cpu-freq \
        SRUN_CPUS_PER_TASK:cpus-per-task SRUN_CONTAINER:container SRUN_EXPORT_ENV:export SLURM_DEBUG:verbose \
        SLURM_DISABLE_STATUS:disable-status SLURM_DISTRIBUTION:distribution SLURM_EPILOG:epilog SLURM_EXACT:exact \
        SLURM_GPU_BIND:gpu-bind SLURM_GPU_FREQ:gpu-freq SLURM_GRES_FLAGS:gres-flags SLURM_HINT:hint \
        SLURM_IMMEDIATE:immediate SLURM_KILL_BAD_EXIT:kill-on-bad-exit SLURM_LABELIO:label SLURM_MEM_BIND:mem-bind \
        SLURM_MPI_TYPE:mpi SLURM_NETWORK:network SLURM_NO_KILL:no-kill SLURM_OPEN_MODE:open-mode \
        SLURM_OVERCOMMIT:overcommit SLURM_OVERLAP:overlap SLURM_PROFILE:profile SLURM_PROLOG:prolog \
        SLURM_REMOTE_CWD:chdir SLURM_WORKING_DIR:chdir SLURM_STDERRMODE:error SLURM_STDINMODE:input \
        SLURM_STDOUTMODE:output SLURM_STEP_GRES:gres SLURM_TASK_EPILOG:task-epilog SLURM_TASK_PROLOG:task-prolog \
        SLURM_UNBUFFEREDIO:unbuffered SLURM_WAIT:wait",
};

/// The further variables of an `srun` that makes a job. In a job they describe that job, whose record a
/// step goes by.
pub const SRUN_OUTSIDE_JOB: &str = "SLURM_ACCOUNT:account SLURM_BURST_BUFFER:bb SLURM_CONSTRAINT:constraint \
    SLURM_CORE_SPEC:core-spec SLURM_CPUS_PER_GPU:cpus-per-gpu SLURM_DEPENDENCY:dependency SLURM_EXCLUSIVE:exclusive \
    SLURM_GPUS:gpus SLURM_GPUS_PER_NODE:gpus-per-node SLURM_GPUS_PER_TASK:gpus-per-task SLURM_GRES:gres \
    SLURM_JOB_NAME:job-name SLURM_NNODES:nodes SLURM_JOB_NUM_NODES:nodes SLURM_MEM_PER_CPU:mem-per-cpu \
    SLURM_MEM_PER_GPU:mem-per-gpu SLURM_MEM_PER_NODE:mem SLURM_NPROCS:ntasks SLURM_NTASKS:ntasks \
    SLURM_NTASKS_PER_GPU:ntasks-per-gpu SLURM_NTASKS_PER_NODE:ntasks-per-node SLURM_PARTITION:partition SLURM_QOS:qos \
    SLURM_RESERVATION:reservation SLURM_SIGNAL:signal SLURM_THREAD_SPEC:thread-spec SLURM_TIMELIMIT:time \
    SLURM_WCKEY:wckey";

/// Sets of options that exclude each other. The sources of options are the script, the environment
/// and the command line, in that order, and one that gives any option of a set replaces all of that
/// set from earlier ones.
pub const GROUPS: &[&[&str]] = &[
    &["mem", "mem-per-cpu", "mem-per-gpu"],
    &["requeue", "no-requeue"],
    &["cpus-per-task", "cpus-per-gpu"],
    &["mail-type"],
];
