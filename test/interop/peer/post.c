#include <arpa/inet.h>
#include <unistd.h>

#include "peer.h"

// Soft-RoCE hands over the kernel's flag, where libibverbs has another bit.
enum { KERNEL_WC_WITH_INV = 1 << 2 };

static void post_send(struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad;
	require(ibv_post_send(session.id->qp, wr, &bad) == 0, "ibv_post_send");
}

// recv REGION
void do_recv(void)
{
	struct ibv_sge *sge = &next_region()->sge;
	struct ibv_recv_wr wr = {.sg_list = sge, .num_sge = 1}, *bad; // Soft-iWARP refuses none
	require(ibv_post_recv(session.id->qp, &wr, &bad) == 0, "ibv_post_recv");
	answer("posted");
}

// post OPCODE REGION ADDRESS KEY IMMEDIATE COMPARE_OR_ADD SWAP
void do_post(void)
{
	struct ibv_send_wr wr = {.opcode = next_number()};
	wr.sg_list = &next_region()->sge;
	wr.num_sge = wr.sg_list->length > 0;
	uint64_t address = next_number();
	uint32_t key = next_number();
	wr.imm_data = htonl(next_number());
	switch (wr.opcode) {
	case IBV_WR_ATOMIC_CMP_AND_SWP:
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		wr.wr.atomic.remote_addr = address;
		wr.wr.atomic.rkey = key;
		wr.wr.atomic.compare_add = next_number();
		wr.wr.atomic.swap = next_number();
		break;
	case IBV_WR_SEND_WITH_INV:
		wr.invalidate_rkey = key;
		break;
	default:
		wr.wr.rdma.remote_addr = address;
		wr.wr.rdma.rkey = key;
	}
	post_send(&wr);
	answer("posted");
}

// bind REGION OFFSET LENGTH ACCESS -> KEY, of a new window of type 2
void do_bind(void)
{
	struct ibv_mw *mw = ibv_alloc_mw(session.pd, IBV_MW_TYPE_2);
	require(mw != NULL, "ibv_alloc_mw");
	struct ibv_send_wr wr = {.opcode = IBV_WR_BIND_MW, .bind_mw = {.mw = mw, .rkey = ibv_inc_rkey(mw->rkey)}};
	struct ibv_mw_bind_info *info = &wr.bind_mw.bind_info;
	info->mr = next_region()->mr;
	info->addr = (uintptr_t)info->mr->addr + next_number();
	info->length = next_number();
	info->mw_access_flags = next_number();
	post_send(&wr);
	answer("%u", wr.bind_mw.rkey);
}

// poll -> STATUS OPCODE LENGTH FLAGS IMMEDIATE_OR_KEY
void do_poll(void)
{
	struct ibv_wc wc;
	int found;
	// The kernel does the device's work on the same CPU, so do not spin.
	for (int waited = 0; (found = ibv_poll_cq(session.cq, 1, &wc)) == 0 && waited < PATIENCE_MS; waited++)
		usleep(1000);
	require(found == 1, "no completion came");
	if (wc.wc_flags & KERNEL_WC_WITH_INV)
		wc.wc_flags ^= KERNEL_WC_WITH_INV | IBV_WC_WITH_INV;
	uint32_t extra = 0;
	if (wc.wc_flags & IBV_WC_WITH_IMM)
		extra = ntohl(wc.imm_data);
	if (wc.wc_flags & IBV_WC_WITH_INV)
		extra = wc.invalidated_rkey;
	answer("%d %d %u %u %u", wc.status, wc.opcode, wc.byte_len, wc.wc_flags, extra);
}

// state -> STATE PATH_MTU
void do_state(void)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;
	require(ibv_query_qp(session.id->qp, &attr, IBV_QP_STATE | IBV_QP_PATH_MTU, &init) == 0, "ibv_query_qp");
	answer("%d %d", attr.qp_state, 128 << attr.path_mtu);
}
