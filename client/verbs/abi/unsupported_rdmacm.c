/*
 * The connection manager of librdmacm. Its calls fail with -1 or NULL, and errno. Those that return
 * nothing release an object that cannot have been made.
 */
#include "client/verbs/abi/unsupported.h"

int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	unsupported(__func__);
	return -1;
}

int rdma_ack_cm_event(struct rdma_cm_event *event)
{
	unsupported(__func__);
	return -1;
}

int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *addr)
{
	unsupported(__func__);
	return -1;
}

int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	unsupported(__func__);
	return -1;
}

int rdma_create_ep(struct rdma_cm_id **id, struct rdma_addrinfo *res, struct ibv_pd *pd,
		   struct ibv_qp_init_attr *qp_init_attr)
{
	unsupported(__func__);
	return -1;
}

struct rdma_event_channel *rdma_create_event_channel(void)
{
	unsupported(__func__);
	return NULL;
}

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
		   enum rdma_port_space ps)
{
	unsupported(__func__);
	return -1;
}

int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	unsupported(__func__);
	return -1;
}

int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *qp_init_attr)
{
	unsupported(__func__);
	return -1;
}

int rdma_create_srq(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	unsupported(__func__);
	return -1;
}

int rdma_create_srq_ex(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr)
{
	unsupported(__func__);
	return -1;
}

void rdma_destroy_ep(struct rdma_cm_id *id)
{
}

void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
}

int rdma_destroy_id(struct rdma_cm_id *id)
{
	unsupported(__func__);
	return -1;
}

void rdma_destroy_qp(struct rdma_cm_id *id)
{
}

void rdma_destroy_srq(struct rdma_cm_id *id)
{
}

int rdma_disconnect(struct rdma_cm_id *id)
{
	unsupported(__func__);
	return -1;
}

int rdma_establish(struct rdma_cm_id *id)
{
	unsupported(__func__);
	return -1;
}

void rdma_free_devices(struct ibv_context **list)
{
}

void rdma_freeaddrinfo(struct rdma_addrinfo *res)
{
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	unsupported(__func__);
	return -1;
}

struct ibv_context **rdma_get_devices(int *num_devices)
{
	unsupported(__func__);
	return NULL;
}

int rdma_get_remote_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	unsupported(__func__);
	return -1;
}

int rdma_get_request(struct rdma_cm_id *listen, struct rdma_cm_id **id)
{
	unsupported(__func__);
	return -1;
}

int rdma_getaddrinfo(const char *node, const char *service, const struct rdma_addrinfo *hints,
		     struct rdma_addrinfo **res)
{
	unsupported(__func__);
	return -1;
}

int rdma_init_qp_attr(struct rdma_cm_id *id, struct ibv_qp_attr *qp_attr, int *qp_attr_mask)
{
	unsupported(__func__);
	return -1;
}

int rdma_join_multicast(struct rdma_cm_id *id, struct sockaddr *addr, void *context)
{
	unsupported(__func__);
	return -1;
}

int rdma_join_multicast_ex(struct rdma_cm_id *id, struct rdma_cm_join_mc_attr_ex *mc_join_attr,
			   void *context)
{
	unsupported(__func__);
	return -1;
}

int rdma_leave_multicast(struct rdma_cm_id *id, struct sockaddr *addr)
{
	unsupported(__func__);
	return -1;
}

int rdma_listen(struct rdma_cm_id *id, int backlog)
{
	unsupported(__func__);
	return -1;
}

int rdma_migrate_id(struct rdma_cm_id *id, struct rdma_event_channel *channel)
{
	unsupported(__func__);
	return -1;
}

int rdma_notify(struct rdma_cm_id *id, enum ibv_event_type event)
{
	unsupported(__func__);
	return -1;
}

int rdma_query_addrinfo(struct rdma_cm_id *id, struct rdma_addrinfo **info)
{
	unsupported(__func__);
	return -1;
}

int rdma_reject(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len)
{
	unsupported(__func__);
	return -1;
}

int rdma_reject_ece(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len)
{
	unsupported(__func__);
	return -1;
}

int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *src_addr, struct sockaddr *dst_addr,
		      int timeout_ms)
{
	unsupported(__func__);
	return -1;
}

int rdma_resolve_addrinfo(struct rdma_cm_id *id, const char *node, const char *service,
			  const struct rdma_addrinfo *hints)
{
	unsupported(__func__);
	return -1;
}

int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms)
{
	unsupported(__func__);
	return -1;
}

int rdma_set_local_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	unsupported(__func__);
	return -1;
}

int rdma_set_option(struct rdma_cm_id *id, int level, int optname, void *optval, size_t optlen)
{
	unsupported(__func__);
	return -1;
}

int rdma_write_cm_event(struct rdma_cm_id *id, enum rdma_cm_event_type event, int status,
			uint64_t arg)
{
	unsupported(__func__);
	return -1;
}

__be16 rdma_get_src_port(struct rdma_cm_id *id)
{
	return 0;
}

__be16 rdma_get_dst_port(struct rdma_cm_id *id)
{
	return 0;
}
