/* What a device grants and refuses. Each scene prints what it finds, or checks it against what the device reports. */
#include <dlfcn.h>
#include <fcntl.h>
#include <infiniband/mlx5dv.h>

#include "rdma_cm_kit.h"

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static char memory[4096] __attribute__((aligned(4096)));

static struct ibv_qp *new_qp(enum ibv_qp_type type, struct ibv_qp_cap *cap)
{
    struct ibv_qp_init_attr init = {.send_cq = cq, .recv_cq = cq, .qp_type = type, .cap = *cap};
    struct ibv_qp *qp = ibv_create_qp(pd, &init);
    *cap = init.cap;
    return qp;
}

static void sizes(void)
{
    struct ibv_qp_cap cap = {100, 100, 1, 3, 0};
    struct ibv_qp *qp = new_qp(IBV_QPT_RC, &cap);
    struct ibv_qp_attr init = {.qp_state = IBV_QPS_INIT, .port_num = 1};
    CHECK(qp && !ibv_modify_qp(qp, &init, IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS));
    struct ibv_recv_wr receive = {0}, *bad;
    unsigned posted = 0;
    while (posted < 1000 && !ibv_post_recv(qp, &receive, &bad))
        posted++;
    CHECK(posted == cap.max_recv_wr);
    unsigned most = 0;
    while (most < 2000 && (qp = new_qp(IBV_QPT_RC, &(struct ibv_qp_cap){1, 1, 1, 1, most + 1})))
        most++, ibv_destroy_qp(qp);
    printf("cq %d, send %u, receive %u of %u, inline %u up to %u\n", cq->cqe, cap.max_send_wr, cap.max_recv_wr,
           cap.max_recv_sge, cap.max_inline_data, most);
}

static void expect_to_work(const char *name, int is_reported, int works)
{
    if (!is_reported != !works) {
        fprintf(stderr, "%s is %sreported, but %s (errno %d)\n", name, is_reported ? "" : "not ",
                works ? "works" : "fails", errno);
        exit(1);
    }
    if (!works)
        printf(" %s", name);
}

static void capabilities(void)
{
    struct ibv_device_attr_ex all;
    CHECK(!ibv_query_device_ex(context, NULL, &all));
    unsigned flags = all.orig_attr.device_cap_flags, paging = all.odp_caps.general_caps;
    printf("lacks");
    expect_to_work("odp", paging & IBV_ODP_SUPPORT, !!ibv_reg_mr(pd, memory, 4096, IBV_ACCESS_ON_DEMAND));
    expect_to_work("implicit-odp", paging & IBV_ODP_SUPPORT_IMPLICIT,
                   !!ibv_reg_mr(pd, NULL, SIZE_MAX, IBV_ACCESS_ON_DEMAND));
    struct ibv_qp_init_attr_ex atomic = {.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .pd = pd};
    atomic.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    atomic.send_ops_flags = IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
    expect_to_work("atomics", all.orig_attr.atomic_cap, !!ibv_create_qp_ex(context, &atomic));
    if (!new_qp(IBV_QPT_UC, &(struct ibv_qp_cap){1, 1, 1, 1, 0}))
        printf(" uc");
    struct ibv_xrcd_init_attr domain = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
    expect_to_work("xrc", flags & IBV_DEVICE_XRC, !!ibv_open_xrcd(context, &domain));
    struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {4, 1}});
    expect_to_work("srq", all.orig_attr.max_srq, !!srq);
    expect_to_work("srq-resize", flags & IBV_DEVICE_SRQ_RESIZE,
                   srq && !ibv_modify_srq(srq, &(struct ibv_srq_attr){.max_wr = 64}, IBV_SRQ_MAX_WR));
    expect_to_work("mw", flags & IBV_DEVICE_MEM_WINDOW, !!ibv_alloc_mw(pd, IBV_MW_TYPE_1));
    expect_to_work("mw-type-2", flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B, !!ibv_alloc_mw(pd, IBV_MW_TYPE_2));
    expect_to_work("dm", all.max_dm_size, !!ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){.length = 64}));
    struct ibv_cq_init_attr_ex timed = {.cqe = 1, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP};
    expect_to_work("timestamps", !!all.completion_timestamp_mask, !!ibv_create_cq_ex(context, &timed));
    printf(".\n");
}

/* As NCCL does, it finds libmlx5's functions by hand. */
static void vendor(void)
{
    void *library = dlopen("libmlx5.so.1", RTLD_NOW);
    CHECK(library);
    typeof(mlx5dv_query_device) *query = dlvsym(library, "mlx5dv_query_device", "MLX5_1.0");
    typeof(mlx5dv_is_supported) *is_supported = dlvsym(library, "mlx5dv_is_supported", "MLX5_1.8");
    typeof(mlx5dv_open_device) *open_device = dlsym(library, "mlx5dv_open_device");
    typeof(mlx5dv_devx_general_cmd) *command = dlsym(library, "mlx5dv_devx_general_cmd");
    struct mlx5dv_context answer = {.comp_mask = MLX5DV_CONTEXT_MASK_NUM_LAG_PORTS};
    int error = query(context, &answer);
    CHECK(error ? error == EOPNOTSUPP : !answer.comp_mask);
    CHECK(!is_supported(context->device));
    struct mlx5dv_context_attr devx = {.flags = MLX5DV_CONTEXT_FLAGS_DEVX};
    CHECK(!open_device(context->device, &devx) && errno == EOPNOTSUPP);
    CHECK(!open_device(context->device, &(struct mlx5dv_context_attr){0}) == !!error);
    CHECK(command(context, memory, 16, memory, 16) == EOPNOTSUPP);
    printf("%s %s\n", context->device->name, error ? "declines" : "answers");
}

int main(int count, char **words)
{
    CHECK(count == 2 && (context = ibv_open_device(*ibv_get_device_list(NULL))));
    CHECK((pd = ibv_alloc_pd(context)) && (cq = ibv_create_cq(context, 100, NULL, NULL, 0)));
    if (!strcmp(words[1], "sizes"))
        sizes();
    else if (!strcmp(words[1], "capabilities"))
        capabilities();
    else
        vendor();
}
