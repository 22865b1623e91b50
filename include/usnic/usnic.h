/*
 * libusnic: the client library of usnicd. Link with `pkg-config --libs libusnic`.
 *
 * A program opens a device, allocates a PD, and creates groups in it. A group is a set of send
 * queues (WQs), receive queues (RQs), completion queues (CQs) and interrupts that exchanges
 * unreliable datagrams. Buffers are ordinary memory, and need no registration.
 *
 * Calls return 0 (or a count, or a descriptor) or a negative errno, and leave their outputs alone
 * when they fail. Any thread may make any call, except on an object that is being destroyed.
 * Members named `flags` and `reserved` are for later releases: they must be zero in what a program
 * passes, as an initializer leaves them, and are to be ignored in what it gets.
 */
#ifndef USNIC_USNIC_H
#define USNIC_USNIC_H

#include <netinet/in.h>
#include <stddef.h>
#include <stdint.h>
/* For enum usnic_transport, and the limits USNIC_GROUP_*_MAX. */
#include <usnic/netlink.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A sentence that names the cause of this thread's latest failed call. */
const char *usnic_last_error(void);

/* Devices. */

/*
 * An open device. It lasts until it is closed or the process ends. In the child of a fork it and
 * its objects can only be destroyed, which the parent does not notice; other calls give -EBADF.
 * If the daemon dies, traffic to known peers goes on, and calls that need it give -ECONNRESET.
 */
struct usnic_context;

/* Opens the device of that name; with NULL, the first one that the program can see. */
int usnic_open(const char *device_name, struct usnic_context **ret_context);

/* Also destroys the PDs and groups that are left. Accepts NULL. */
void usnic_close(struct usnic_context *context);

const char *usnic_device_name(const struct usnic_context *context);

enum usnic_link_state {
	/* No carrier. */
	USNIC_LINK_DOWN = 1,
	/* Carrier, but no address. */
	USNIC_LINK_INIT = 2,
	USNIC_LINK_ACTIVE = 4,
};

struct usnic_port_info {
	/* enum usnic_link_state. */
	uint32_t state;
	/* The longest datagram of a `roce` flow. */
	uint32_t mtu;
	/* 0 for a device with no interface, which sends nothing off the host. */
	uint32_t ifindex;
	/* The size of the GID table. */
	uint32_t gid_count;
	uint32_t reserved[12];
};

int usnic_query_port(struct usnic_context *context, struct usnic_port_info *ret_info);

/* One of the port's IP addresses. -ENOENT for an unused entry, -EINVAL beyond the table. */
int usnic_query_gid(struct usnic_context *context, unsigned int index, struct in6_addr *ret_ip);

/* Addresses. */

struct usnic_address {
	/* An IPv4 address is mapped: ::ffff:a.b.c.d. A `udp` flow takes no other kind. */
	struct in6_addr ip;
	/* A UDP port, or a QP number; in host order. */
	uint32_t number;
	uint32_t reserved;
};

/* Room for any address as text, with its NUL. */
#define USNIC_ADDRESS_TEXT_SIZE 64

/* Reads "192.0.2.1:7000" or "[2001:db8::1]:7000". Looks up no names. */
int usnic_address_parse(const char *text, struct usnic_address *ret_address);

/* Writes the same form. -ENOSPC if it does not fit. */
int usnic_address_format(const struct usnic_address *address, char *ret_text, size_t size);

/* Protection domains. A VF serves one at a time, so groups of different PDs never share a VF. */

struct usnic_pd;

int usnic_pd_alloc(struct usnic_context *context, struct usnic_pd **ret_pd);

/* -EBUSY while it has groups. Accepts NULL. */
int usnic_pd_free(struct usnic_pd *pd);

/* Groups. */

struct usnic_group;

#define USNIC_QUEUE_SIZE_DEFAULT 256
#define USNIC_QUEUE_SIZE_MAX 32768

/* A `roce` flow's packets are RoCEv2 UD sends with this Q_Key, so a verbs UD QP can be its peer. */
#define USNIC_GROUP_QKEY 0x75736e63

/*
 * Both transports need at least one WQ, one RQ and one CQ. Each kind is numbered from 0.
 *
 * WQ i completes on CQ i % cqs, and RQ i on CQ (wqs + i) % cqs: so with one WQ and two CQs, sends
 * complete on CQ 0 and receives on CQ 1. CQ i raises interrupt i % interrupts. A CQ has room for
 * all the requests of its queues, and cannot overrun.
 */
struct usnic_resource_spec {
	uint32_t wqs;
	uint32_t rqs;
	uint32_t cqs;
	uint32_t interrupts;
	/* The requests that each queue holds, rounded up to a power of two; 0 for the default. */
	uint32_t wq_size;
	uint32_t rq_size;
	uint32_t reserved[10];
};

/* Describes a flow, which steers the datagrams for one number to the group's first RQ. */
struct usnic_transport_spec {
	/* USNIC_TRANSPORT_ROCE or USNIC_TRANSPORT_UDP. */
	uint32_t transport;
	/* `roce`: the number wanted, from 2 to 65535; or 0 to have one allocated. */
	uint32_t number;
	/*
	 * `udp`: an IPv4 UDP socket that is bound to an address of the device and to a port, which
	 * is the flow's number. The caller may close it afterwards: the port stays taken until the
	 * flow is released. Its options (buffer sizes, TTL, TOS) apply to the flow, but UDP_GRO
	 * and UDP_SEGMENT are turned off.
	 */
	int32_t socket;
	uint32_t reserved[13];
};

/*
 * The numbers are those of verbs. These moves are allowed, and any other gives -EINVAL:
 *
 *	RESET to RESET, INIT or ERR
 *	INIT  to RESET, INIT (only with a further flow), RTR or ERR
 *	RTR   to RESET, INIT, RTS or ERR
 *	RTS   to RESET, INIT or ERR
 *	ERR   to RESET
 */
enum usnic_group_state {
	/*
	 * Takes no requests. Coming here from another state releases the flows, and discards all
	 * work and completions.
	 */
	USNIC_GROUP_RESET = 0,
	/* The queues are disabled: requests wait in them, and datagrams that arrive are dropped. */
	USNIC_GROUP_INIT = 1,
	/* In these two, the queues are enabled. */
	USNIC_GROUP_RTR = 2,
	USNIC_GROUP_RTS = 3,
	/*
	 * Requests complete with -ECANCELED. Coming here releases the flows (but not from RESET),
	 * and raises USNIC_ASYNC_GROUP_FATAL.
	 */
	USNIC_GROUP_ERR = 6,
};

/*
 * Creates a group in RESET, with one flow, whose number is the group's QPN for life.
 *
 * -EINVAL	a spec is malformed or below the minimum; the number is taken; the socket is not
 *		IPv4; the device has no IPv4 address
 * -ENOMEM	no VF has room
 * -ENOENT	the descriptor is not a socket
 * -EPERM	the socket is not UDP; the port has no carrier
 * -EACCES	the socket is bound to the wildcard address
 * -EBUSY	the socket is bound to no port
 * -EFAULT	the socket's address is not the device's
 */
int usnic_group_create(struct usnic_pd *pd, const struct usnic_resource_spec *resources,
		       const struct usnic_transport_spec *transport,
		       struct usnic_group **ret_group);

/* Works in any state. Discards pending work, and the group's unread events. Accepts NULL. */
void usnic_group_destroy(struct usnic_group *group);

/*
 * Moves to another state. `flow` may be NULL; from RESET or INIT to INIT it is added to the
 * group's flows, with the errors of usnic_group_create(), and other moves ignore it.
 *
 * Once its flows have been released, a group that was created as `roce` gets its first one back as
 * it enters INIT. One that was created as `udp` needs a `flow` there.
 *
 * -ETIMEDOUT, when the daemon does not answer, leaves the group in ERR.
 */
int usnic_group_modify(struct usnic_group *group, enum usnic_group_state state,
		       const struct usnic_transport_spec *flow);

struct usnic_group_info {
	uint32_t qpn;
	/* enum usnic_group_state. */
	uint32_t state;
	uint32_t vf;
	uint32_t flow_count;
	/* As granted. */
	struct usnic_resource_spec resources;
	uint32_t reserved[12];
};

int usnic_group_query(struct usnic_group *group, struct usnic_group_info *ret_info);

struct usnic_flow_info {
	/* enum usnic_transport. */
	uint32_t transport;
	/* The longest datagram that it sends. */
	uint32_t max_length;
	/* A `roce` flow answers to every GID of the port, and has zeros for its IP address. */
	struct usnic_address address;
	uint32_t reserved[8];
};

/* Flows are numbered from 0, oldest first. -ENOENT beyond the last. */
int usnic_group_query_flow(struct usnic_group *group, unsigned int index,
			   struct usnic_flow_info *ret_info);

/*
 * Requests and completions. Every request has one completion, in the order of its queue, and holds
 * its buffer and its place in the queue until that has been polled.
 */

struct usnic_send {
	/* The program's own; comes back in the completion. */
	uint64_t id;
	const void *data;
	uint32_t length;
	/* The number of the flow to send from; 0 for the oldest. */
	uint32_t flow;
	struct usnic_address to;
	uint32_t flags;
	uint32_t reserved[3];
};

struct usnic_recv {
	uint64_t id;
	/* Gets the payload alone, with no header. */
	void *data;
	uint32_t length;
	uint32_t flags;
	uint32_t reserved[2];
};

enum usnic_completion_kind {
	USNIC_COMPLETION_SEND = 1,
	USNIC_COMPLETION_RECV,
};

struct usnic_completion {
	uint64_t id;
	/*
	 * 0, or a negative errno. A request that fails does not stop the group.
	 *
	 * -EMSGSIZE	a send was too long; a datagram was cut to fit its receive
	 * -ECANCELED	the group is in ERR
	 * -ENETUNREACH	the device has no way to the address
	 *
	 * A `udp` flow also passes on the errors of sendmsg(2).
	 */
	int32_t status;
	/* enum usnic_completion_kind, and which WQ or RQ. */
	uint16_t kind;
	uint16_t queue;
	/* The bytes sent, or placed in the buffer. */
	uint32_t length;
	/* The datagram's own length, which is more if it was cut. */
	uint32_t full_length;
	/* A receive's source, or a send's destination. */
	struct usnic_address peer;
	/* The number of the flow that it came to, or left from. */
	uint32_t flow;
	uint32_t flags;
	uint32_t reserved[2];
};

/*
 * Both return how many of the requests were posted, which is fewer, or 0, if the queue fills.
 * If one is malformed, or the group is in RESET, they give -EINVAL and post none.
 *
 * A `roce` datagram that finds no receive is dropped; a `udp` one waits in the socket's buffer.
 */
int usnic_post_send(struct usnic_group *group, unsigned int wq, const struct usnic_send *sends,
		    unsigned int count);
int usnic_post_recv(struct usnic_group *group, unsigned int rq, const struct usnic_recv *recvs,
		    unsigned int count);

/* Takes up to `count` completions, and returns how many. Never waits. */
int usnic_poll(struct usnic_group *group, unsigned int cq, struct usnic_completion *ret_completions,
	       unsigned int count);

/* Interrupts. */

/*
 * Asks for the CQ's interrupt as soon as the CQ holds a completion: at once if it does already, so
 * no wake-up can be lost. It also takes back the one that the CQ raised before. The loop is:
 * poll, arm, wait. -EINVAL if the group has no interrupts.
 */
int usnic_arm(struct usnic_group *group, unsigned int cq);

/*
 * A descriptor for poll(2) or epoll(7), which is readable from when one of its CQs raises the
 * interrupt until each that did has been armed again. It is the group's: do not read or close it.
 */
int usnic_interrupt_fd(struct usnic_group *group, unsigned int interrupt);

/*
 * Waits until the CQ holds a completion: for ever if the time is negative. -ETIMEDOUT, or -EINTR
 * after a signal handler. It needs no interrupt and no arming, and any number of threads may wait.
 */
int usnic_wait(struct usnic_group *group, unsigned int cq, int timeout_ms);

/* Events. Later releases may add types, which a program should ignore. */

enum usnic_async_type {
	/* The group has entered ERR. */
	USNIC_ASYNC_GROUP_FATAL = 1,
	/* The device is gone for good. */
	USNIC_ASYNC_DEVICE_FATAL,
	/* The port has become active, or its MTU has changed. */
	USNIC_ASYNC_PORT_ACTIVE,
	USNIC_ASYNC_PORT_ERR,
	USNIC_ASYNC_GID_CHANGE,
};

struct usnic_async_event {
	/* NULL unless the event is about a group. */
	struct usnic_group *group;
	/* enum usnic_async_type. */
	uint32_t type;
	uint32_t reserved[5];
};

/* Readable while an event is waiting. It is the context's: do not read it or close it. */
int usnic_event_fd(struct usnic_context *context);

/* Takes the oldest event. Never waits: -EAGAIN if there is none. */
int usnic_read_event(struct usnic_context *context, struct usnic_async_event *ret_event);

#ifdef __cplusplus
}
#endif

#endif
