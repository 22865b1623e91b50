/* What the tests of libusnic's groups share, under the rules of rig.h. */
#pragma once

#include <usnic/usnic.h>

#include "tests/system/rig/rig.h"

/* An open device with a PD. */
struct site {
	struct usnic_context *context;
	struct usnic_pd *pd;
	bool far;
	/* For `roce`, in the family under test; and for `udp`. */
	struct in6_addr ip;
	struct in6_addr ipv4;
};

struct member {
	struct site *site;
	struct usnic_group *group;
	/* Of its first flow. */
	struct usnic_address address;
};

/* With one WQ, sends and receives complete on these. */
enum {
	SEND_CQ,
	RECV_CQ,
	TWO_CQS
};

extern const struct usnic_resource_spec usual_resources;

/* Lists a case for each transport, which transport_of() then gives. */
extern enum usnic_transport rig_roce, rig_udp;
#define rig_test_both_transports(function)                                                         \
	{ #function "_by_roce", function, NULL, rig_teardown, &rig_roce },                         \
	{                                                                                          \
#function "_by_udp", function, NULL, rig_teardown, &rig_udp                        \
	}
enum usnic_transport transport_of(void **state);

/* On each host in turn. */
struct site *open_site(void);
/* A UDP socket that is bound to the site's address, and closed when the case ends. */
int *make_socket(const struct site *site, struct usnic_address *ret_address);
struct sockaddr_in sockaddr_of(const struct usnic_address *address);
/* In RESET. The caller's own reference to a socket is closed. NULL for the usual resources. */
struct member make_member(struct site *site, enum usnic_transport transport,
			  const struct usnic_resource_spec *resources);
/* In RTS, at a site of its own. */
struct member ready_member(enum usnic_transport transport,
			   const struct usnic_resource_spec *resources);
/* In RESET or INIT; returns the flow's address. */
struct usnic_address add_flow(const struct member *member, enum usnic_transport transport);
void move_to(const struct member *member, enum usnic_group_state state);
/* From where it is, step by step. */
void move_up_to(const struct member *member, enum usnic_group_state state);
struct usnic_group_info info_of(const struct member *member);

/* Both use queue 0, and a buffer of their own. The datagram has the pattern of its id. */
void send_to(const struct member *from, const struct usnic_address *to, uint64_t id, size_t length);
void *offer(const struct member *at, uint64_t id, size_t length);
/* The next completion has this id and status. */
struct usnic_completion completed(const struct member *at, unsigned int cq, uint64_t id,
				  int status);
void assert_quiet(const struct member *at, unsigned int cq);
/* Sends one datagram, and checks all that both completions say. */
void assert_reaches(const struct member *from, const struct member *to,
		    const struct usnic_address *by);
struct usnic_async_event next_event(const struct site *site);

/* What `usnicctl -j` prints; it lasts as long as the case. */
#define ASK(site, ...) ask_ctl(site, (const char *const[]){ "usnicctl", "-j", __VA_ARGS__, NULL })
const char *ask_ctl(const struct site *site, const char *const *words);
const char *qpn_text(const struct member *member);
/* One of the device's counters, as it is now; and the same until it has grown to a value. */
uint64_t counter_of(const struct site *site, const char *name);
void await_counter(const struct site *site, const char *name, uint64_t value);

/* The call gives that errno, with a sentence that contains @cause. */
#define assert_fails(call, error, cause)                                                           \
	do {                                                                                       \
		assert_int_equal(call, error);                                                     \
		check_cause(cause, __FILE__, __LINE__);                                            \
	} while (0)
void check_cause(const char *cause, const char *file, int line);
