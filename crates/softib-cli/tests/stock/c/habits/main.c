#include "habits.h"

static const struct {
	const char *name;
	void (*run)(void);
} cases[] = {
	{"threads", threads},
	{"all-to-all", all_to_all},
	{"busy-neighbor", busy_neighbor},
	{"threads-apart", threads_apart},
	{"keys-across-threads", keys_across_threads},
	{"queue-across-threads", queue_across_threads},
	{"destroy-under-event-thread", destroy_under_event_thread},
	{"overrun-across-threads", overrun_across_threads},
	{"one-process-apart", one_process_apart},
	{"fork", forks},
	{"system", shell_commands},
	{"daemon", daemonising},
	{"signals", signals},
	{"cancellation", cancellation},
	{"descriptors", descriptors},
	{"unmapping", unmapping},
	{"misuse", misuse},
	{"closing", closing},
	{"batches", batches},
	{"timestamps", timestamps},
	{"tables", tables},
	{"async-events", async_events},
	{"stalls", stalls},
	{"last-thread", last_thread},
	{"exit-in-handler", exit_in_handler},
	{"fork-handler", fork_handler},
	{"closed-descriptors", closed_descriptors},
	{"destroyed-channel", destroyed_channel},
	{"late-lookup", late_lookup},
	{"dead-device", dead_device},
	{"surplus-acknowledgement", surplus_acknowledgement},
	{"many-refusals", many_refusals},
	{"connect", connect_by_cm},
	{"edges", edges},
	{"fibers", fibers},
	{"fork-after-cm", fork_after_cm},
	{"daemon-after-allocating", daemon_after_allocating},
	{"bare-forks", bare_forks},
	{"early-fork-handler", early_fork_handler},
	{"verbs-in-handlers", verbs_in_handlers},
	{"giving-up-root", giving_up_root},
	{"no-descriptor-left", no_descriptor_left},
	{"seccomp-filter", seccomp_filter},
	{"fresh-memory", fresh_memory},
	{"hand-off", hand_off},
	{"own-race", own_race},
	{"own-use-after-free", own_use_after_free},
	{"own-leak", own_leak},
};

int main(int argc, char **argv)
{
	setbuf(stdout, NULL);
	for (int given = 1; given < argc; given++) {
		size_t index = 0;
		while (strcmp(cases[index].name, argv[given]))
			CHECK(++index < sizeof cases / sizeof *cases);
		cases[index].run();
		printf("%s: ok\n", argv[given]);
	}
	return 0;
}
