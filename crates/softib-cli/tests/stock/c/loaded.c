/* Loads libibverbs by hand, as NCCL does, and compares our helpers with the stock library's. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdio.h>

/* A library's own functions still come from where its caller would have found them. */
static void other_libraries(void)
{
	void *maths = dlopen("libm.so.6", RTLD_NOW);
	assert(maths && dlsym(maths, "cos") && !dlvsym(maths, "cos", "NO_SUCH_VERSION"));
	assert(!dlopen("libnothing.so", RTLD_NOW) && strstr(dlerror(), "libnothing.so"));
}

/* A function that softib does not know of would be the stock one. It must fail, and not crash. */
static void stock_function_fails(void *stock, struct ibv_context *context)
{
	struct ibv_pd *(*alloc_pd)(struct ibv_context *) = dlsym(stock, "ibv_alloc_pd");
	assert(!alloc_pd(context) && errno == EOPNOTSUPP);
}

static void helpers_agree(void *ours, void *stock)
{
	static const struct {
		const char *name;
		int codes;
	} words[] = {{"ibv_wc_status_str", 24}, {"ibv_event_type_str", 20},
		     {"ibv_port_state_str", 8}, {"ibv_node_type_str", 9}},
	  numbers[] = {{"ibv_rate_to_mult", 23}, {"ibv_rate_to_mbps", 23}, {"mult_to_ibv_rate", 300}};
	for (size_t index = 0; index < sizeof words / sizeof *words; index++) {
		const char *(*mine)(int) = dlsym(ours, words[index].name);
		const char *(*theirs)(int) = dlsym(stock, words[index].name);
		assert(mine && theirs && mine != theirs);
		for (int code = 0; code < words[index].codes; code++)
			assert(!theirs(code) || strcmp(mine(code), theirs(code)) == 0);
	}
	for (size_t index = 0; index < sizeof numbers / sizeof *numbers; index++) {
		int (*mine)(int) = dlsym(ours, numbers[index].name);
		int (*theirs)(int) = dlsym(stock, numbers[index].name);
		for (int code = -1; code < numbers[index].codes; code++)
			assert(mine(code) == theirs(code));
	}
}

int main(void)
{
	void *verbs = dlopen("libibverbs.so.1", RTLD_NOW);
	assert(verbs);
	struct ibv_device **(*list)(int *) = dlvsym(verbs, "ibv_get_device_list", "IBVERBS_1.1");
	struct ibv_context *(*open)(struct ibv_device *) = dlsym(verbs, "ibv_open_device");
	assert(list && open && dlvsym(verbs, "ibv_reg_mr_iova2", "IBVERBS_1.8"));
	struct ibv_context *context = open(list(NULL)[0]);
	assert(context && dlclose(verbs) == 0);
	other_libraries();

	/* The stock library stays reachable, as what librdmacm depends on. */
	void *stock = dlopen("librdmacm.so.1", RTLD_NOW | RTLD_GLOBAL);
	helpers_agree(dlopen("libibverbs.so", RTLD_LAZY), stock);
	stock_function_fails(stock, open(list(NULL)[0]));
	puts(context->device->name);
	return 0;
}
