/* Mistakes, and the parts of the interface that no stock program checks. */
#include "habits.h"

#include <time.h>

void misuse(void)
{
	struct loop loop = open_loop(open_device());
	struct ibv_context *second = open_device();
	struct ibv_port_attr port;
	union ibv_gid gid;
	CHECK(ibv_query_port(second, 0, &port) == EINVAL && ibv_query_port(second, 2, &port) == EINVAL);
	CHECK(ibv_query_gid(second, 1, -1, &gid) == -1 && errno == EINVAL);
	CHECK(!ibv_create_cq(second, 0, NULL, NULL, 0) && errno == EINVAL);
	CHECK(!ibv_create_cq(second, -1, NULL, NULL, 0) && errno == EINVAL);
	CHECK(!ibv_create_cq(second, 1, NULL, NULL, second->num_comp_vectors) && errno == EINVAL);
	CHECK(!ibv_reg_mr(loop.pd, loop.buffer, HALF, IBV_ACCESS_REMOTE_WRITE) && errno == EINVAL);
	CHECK(!ibv_reg_mr(loop.pd, loop.buffer, SIZE_MAX, 0) && errno == EINVAL);
	CHECK(!ibv_reg_mr(loop.pd, NULL, HALF, 0) && errno == EFAULT);
	CHECK(!ibv_reg_mr_iova(loop.pd, loop.buffer, HALF, 1, 0) && errno == EINVAL);
	CHECK(!ibv_reg_dmabuf_mr(loop.pd, 0, HALF, 0, 0, 0) && errno == EOPNOTSUPP);
	CHECK(!ibv_alloc_null_mr(loop.pd) && errno == EOPNOTSUPP);

	struct ibv_qp_init_attr init = {.recv_cq = loop.cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
	CHECK(!ibv_create_qp(loop.pd, &init) && errno == EINVAL);
	init.send_cq = ibv_create_cq(second, 1, NULL, NULL, 0);
	CHECK(init.send_cq && !ibv_create_qp(loop.pd, &init) && errno == EINVAL);
	CHECK(ibv_destroy_cq(init.send_cq) == 0 && ibv_close_device(second) == 0);

	CHECK(ibv_modify_qp(loop.qp, &(struct ibv_qp_attr){.qp_state = 99}, IBV_QP_STATE) == EINVAL);
	CHECK(loop.qp->state == IBV_QPS_RTS && post(&loop, 99, NULL, 0) == EINVAL);
	struct ibv_recv_wr *bad = NULL, negative = {.num_sge = -1};
	CHECK(ibv_post_recv(loop.qp, &negative, &bad) == EINVAL && bad == &negative);
	CHECK(ibv_dealloc_pd(loop.pd) == EBUSY && ibv_destroy_cq(loop.cq) == EBUSY);
	CHECK(ibv_destroy_comp_channel(loop.channel) == EBUSY);

	errno = E2BIG;
	echo(&loop, 'm');
	CHECK(ibv_query_port(loop.context, 1, &port) == 0 && errno == E2BIG);
	close_loop(&loop);
}

/* Closing a context releases what it still owns. */
void closing(void)
{
	struct ibv_device_attr_ex device;
	struct ibv_context *first = open_device(), *second = open_device();
	CHECK(ibv_query_device_ex(first, NULL, &device) == 0);
	struct ibv_alloc_dm_attr all = {.length = device.max_dm_size};
	open_loop(first);
	CHECK(ibv_alloc_dm(first, &all) && !ibv_alloc_dm(second, &all) && errno == ENOMEM);
	CHECK(ibv_close_device(first) == 0 && ibv_alloc_dm(second, &all));
	CHECK(ibv_close_device(second) == 0);
}

static void add_write(struct loop *loop, struct ibv_qp_ex *qp, int id, char *text)
{
	qp->wr_id = id;
	qp->wr_flags = 0;
	ibv_wr_rdma_write(qp, loop->mr->rkey, (uintptr_t)loop->buffer + HALF);
	ibv_wr_set_inline_data(qp, text, strlen(text));
}

/* A batch is posted whole or not at all. */
void batches(void)
{
	struct loop loop = open_loop(open_device());
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(loop.qp);
	ibv_wr_start(qp);
	add_write(&loop, qp, 1, "aborted");
	ibv_wr_abort(qp);

	ibv_wr_start(qp);
	for (int count = 0; count <= DEPTH; count++)
		add_write(&loop, qp, 2, "too many");
	CHECK(ibv_wr_complete(qp) == ENOMEM);

	ibv_wr_start(qp);
	add_write(&loop, qp, 3, "not declared");
	ibv_wr_send(qp);
	CHECK(ibv_wr_complete(qp) == EINVAL);

	char text[] = "sent";
	ibv_wr_start(qp);
	add_write(&loop, qp, 4, text);
	text[0] = 'b';
	CHECK(ibv_wr_complete(qp) == 0 && next_completion(loop.cq).wr_id == 4);
	CHECK(strcmp(loop.buffer + HALF, "sent") == 0);
	close_loop(&loop);
}

static uint64_t device_clock(struct ibv_context *context)
{
	struct ibv_values_ex values = {IBV_VALUES_MASK_RAW_CLOCK};
	CHECK(ibv_query_rt_values_ex(context, &values) == 0);
	return values.raw_clock.tv_sec * 1000000000ull + values.raw_clock.tv_nsec;
}

void timestamps(void)
{
	struct loop loop = open_loop(open_device()), timed = loop;
	struct ibv_cq_init_attr_ex init = {.cqe = 4};
	init.wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
	struct ibv_cq_ex *cq = ibv_create_cq_ex(loop.context, &init);
	struct ibv_poll_cq_attr none = {0};
	CHECK(cq && ibv_start_poll(cq, &none) == ENOENT);
	connect_to_itself(timed.qp = make_qp(loop.pd, ibv_cq_ex_to_cq(cq), NULL));

	uint64_t before = device_clock(loop.context), wall_before = time(NULL);
	CHECK(post(&timed, IBV_WR_RDMA_WRITE, loop.buffer + HALF, loop.mr->rkey) == 0);
	while (ibv_start_poll(cq, &none) == ENOENT)
		sched_yield();
	uint64_t stamp = ibv_wc_read_completion_ts(cq);
	uint64_t wall = ibv_wc_read_completion_wallclock_ns(cq) / 1000000000;
	CHECK(cq->status == IBV_WC_SUCCESS && ibv_next_poll(cq) == ENOENT);
	ibv_end_poll(cq);
	CHECK(before <= stamp && stamp <= device_clock(loop.context));
	CHECK(wall_before - 1 <= wall && wall <= time(NULL) + 1u);
	CHECK(ibv_destroy_qp(timed.qp) == 0 && ibv_destroy_cq(ibv_cq_ex_to_cq(cq)) == 0);
	close_loop(&loop);
}

/* The three ways to read a GID agree, and so do the two for a P_Key. */
void tables(void)
{
	struct ibv_context *context = open_device();
	struct ibv_port_attr port;
	struct ibv_gid_entry all[256], one;
	CHECK(ibv_query_port(context, 1, &port) == 0);
	bool is_roce = port.link_layer == IBV_LINK_LAYER_ETHERNET;
	ssize_t count = ibv_query_gid_table(context, all, 256, 0), seen = 0;
	for (int index = 0; index < port.gid_tbl_len; index++) {
		union ibv_gid gid, zero = {0};
		CHECK(ibv_query_gid(context, 1, index, &gid) == 0);
		if (memcmp(&gid, &zero, sizeof gid) == 0) {
			CHECK(ibv_query_gid_ex(context, 1, index, &one, 0) == ENODATA);
			continue;
		}
		CHECK(ibv_query_gid_ex(context, 1, index, &one, 0) == 0);
		CHECK(!memcmp(&one.gid, &gid, sizeof gid) && !memcmp(&one, &all[seen++], sizeof one));
		CHECK(one.gid_type == (is_roce ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_IB));
		CHECK((one.ndev_ifindex != 0) == is_roce);
	}
	CHECK(seen == count && count > 0);
	CHECK(ibv_query_gid_ex(context, 1, port.gid_tbl_len, &one, 0) == EINVAL);
	__be16 pkey;
	CHECK(ibv_query_pkey(context, 1, 0, &pkey) == 0 && ibv_get_pkey_index(context, 1, pkey) == 0);
	CHECK(ibv_query_pkey(context, 1, port.pkey_tbl_len, &pkey) == -1);
	CHECK(ibv_close_device(context) == 0);
}
