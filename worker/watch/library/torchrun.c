/* Keeps the nodes of one job from each training alone, as they would under `torchrun --standalone` in a script. */
#include "watch.h"

static const char REFUSAL[] = "Error: torchrun runs on this node alone, but the job has several. "
                              "Drop its --standalone and --nnodes 1, or unset PET_NNODES if this is meant.\n";

/* End a worker whose torchrun has met no other node. Rank 0 may run one, such as to evaluate what all have trained. */
void refuse_lone_worker(void) {
    const char *rank = getenv("GPUQUEUE_NODE_RANK"), *nodes_met = getenv("GROUP_WORLD_SIZE");
    bool is_to_meet_others = rank && strcmp(rank, "0") != 0 && getenv("PET_NNODES");
    if (!is_to_meet_others || !nodes_met || strcmp(nodes_met, "1") != 0) return;
    raise_flag("=ran_alone"); /* the script may ignore torchrun's exit status */
    syscall(SYS_write, STDERR_FILENO, REFUSAL, sizeof REFUSAL - 1);
    _exit(1);
}
