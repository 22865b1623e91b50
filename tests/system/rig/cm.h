/* What the tests of the connection manager add to the rig. */
#pragma once

#include "tests/system/rig/rig.h"

#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>

enum {
	RESOLVE_MS = 2000,
	/* Reasons in a REJ. */
	REJECT_NO_SERVICE = 8,
	REJECT_CONSUMER = 28,
	REJECT_VENDOR_OPTION = 35,
};

/* The errno of a call that returns 0 or -1. */
#define cm_errno(call) ((call) ? errno : 0)
#define assert_done(call) assert_int_equal(cm_errno(call), 0)
#define assert_cm_refused(function, arguments, expected, cause)                                    \
	assert_refused(cm_errno(function arguments), expected, #function, cause)

/* An event that has been acknowledged. */
struct seen {
	struct rdma_cm_event event;
	uint8_t data[UINT8_MAX];
};

/* Two connected ids, each on a channel of its own. */
struct connection {
	struct rdma_cm_id *listener;
	struct rdma_cm_id *active;
	struct rdma_cm_id *passive;
};

struct sockaddr *ip_address(const char *text, uint16_t port);
void assert_address(const struct sockaddr *address, const char *text, uint16_t port);
uint16_t port_of(struct rdma_cm_id *id);

struct rdma_event_channel *make_event_channel(void);
/* Has the id destroyed, with its QP and SRQ, when the case ends. */
struct rdma_cm_id *own_id(struct rdma_cm_id *id);
struct rdma_cm_id *make_id(struct rdma_event_channel *channel, enum rdma_port_space space);
/* These make a channel too. The listener has a free port. */
struct rdma_cm_id *make_listener(const char *text, enum rdma_port_space space);
struct rdma_cm_id *make_routed(const char *text, uint16_t port, enum rdma_port_space space);
void route_to_address(struct rdma_cm_id *id, struct sockaddr *address);
struct ibv_qp_init_attr small_qp(enum ibv_qp_type type);
/* With the library's PD and CQs. */
struct rdma_cm_id *with_qp(struct rdma_cm_id *id);
struct ibv_qp_attr attributes_of(struct ibv_qp *qp);

/* The next event of the id's channel has this type, and is the id's or a request to it. */
#define expect_cm(id, type) check_cm_event(id, type, __FILE__, __LINE__)
struct seen check_cm_event(struct rdma_cm_id *id, enum rdma_cm_event_type type, const char *file,
			   int line);
/* The id of the listener's next request, on a channel of its own. @ret_seen may be NULL. */
struct rdma_cm_id *next_request(struct rdma_cm_id *listener, struct seen *ret_seen);
/* Nothing comes for a while, except the end of a time-wait. */
void expect_no_more(struct rdma_cm_id *id);

struct connection connect_to(struct rdma_cm_id *listener, const char *text);
struct connection make_connection(void);

/* A registered, blank buffer that allows everything. */
struct ibv_mr *buffer_on(struct rdma_cm_id *id, size_t size);
/* Posts a receive into a new buffer. */
struct ibv_mr *receive_on(struct rdma_cm_id *id, uint64_t wr_id);
void assert_carries(struct rdma_cm_id *from, struct rdma_cm_id *to);

char *make_runtime_dir(void);
/* Another daemon, in $USNIC_RUNTIME_DIR. It is ready on return. */
struct child *start_daemon(void);
