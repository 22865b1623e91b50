#include "daemon/net/relay.h"

#include <errno.h>
#include <netinet/udp.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/core.h"
#include "daemon/core/device.h"
#include "daemon/core/flow.h"
#include "daemon/core/qp.h"
#include "daemon/net/port.h"
#include "daemon/net/reject.h"
#include "daemon/net/steering_abi.h"
#include "daemon/net/udp.h"
#include "daemon/net/wire.h"

enum {
	/* Datagrams in one turn, which bounds how long a control request waits. */
	RELAY_BATCH = 16,
	MESSAGES_MAX = 32,
	CONTROL_SIZE = 256,
	MANAGEMENT_QPN = 1,
	/* Stands for the QPN of a frame that is too short to have one. */
	NO_QPN = QPN_MASK + 1,
};

struct arrival {
	struct sockaddr_in6 source;
	struct iovec vector;
	_Alignas(struct cmsghdr) char control[CONTROL_SIZE];
	_Alignas(uint64_t) char data[BUNDLE_SIZE_MAX];
};

/* Neighbouring frames of one datagram that name one QP. */
struct run {
	const struct relay_header *header;
	char *frames;
	size_t size;
};

/* A message that waits to be sent with others for the same context. */
struct departure {
	struct iovec parts[2];
	/* NULL for multicast. */
	struct flow *flow;
	uint32_t frames;
};

struct relay {
	struct device *device;
	/* What the kernel last said that the socket has had no room for. */
	uint32_t overflows;
	/* Marks the contexts that have had a run, as one may have several members. */
	uint64_t multicast_round;
	struct reject_budget reject_budget;

	struct context *addressee;
	unsigned int waiting;
	struct departure departures[MESSAGES_MAX];
	struct mmsghdr outgoing[MESSAGES_MAX];

	struct relay_header headers[RELAY_BATCH];
	struct mmsghdr incoming[RELAY_BATCH];
	struct arrival arrivals[RELAY_BATCH];
};

static port_mad_handler *mad_handler;
static void *mad_argument;

void port_set_mad_handler(port_mad_handler *handler, void *argument)
{
	mad_handler = handler;
	mad_argument = argument;
}

static uint32_t frames_in(const struct run *run)
{
	return run->size ? howmany(run->size, run->header->frame_size) : 1;
}

static void count_drops(const struct relay *relay, enum counter cause, uint32_t count)
{
	relay->device->account.counters[cause] += count;
}

static void flush(struct relay *relay)
{
	struct context *context = relay->addressee;
	int sent;

	if (!relay->waiting)
		return;
	sent = sendmmsg(context->wire->relay, relay->outgoing, relay->waiting,
			MSG_DONTWAIT | MSG_NOSIGNAL);
	for (int i = 0; i < (int)relay->waiting; i++) {
		const struct departure *departure = &relay->departures[i];

		if (i >= sent) {
			count_drops(relay, COUNTER_DROP_SOCKET_FULL, departure->frames);
		} else if (departure->flow) {
			departure->flow->relayed.packets += departure->frames;
			departure->flow->relayed.bytes += departure->parts[1].iov_len;
		}
	}
	relay->waiting = 0;
}

static void pass_on(struct relay *relay, const struct run *run, struct context *context,
		    struct flow *flow)
{
	struct departure *departure;

	if (relay->addressee != context || relay->waiting == MESSAGES_MAX)
		flush(relay);
	relay->addressee = context;
	departure = &relay->departures[relay->waiting];
	*departure = (struct departure){
		.parts = { { (void *)run->header, sizeof(*run->header) },
			   { run->frames, run->size } },
		.flow = flow,
		.frames = frames_in(run),
	};
	relay->outgoing[relay->waiting++].msg_hdr =
		(struct msghdr){ .msg_iov = departure->parts,
				 .msg_iovlen = ARRAY_SIZE(departure->parts) };
}

static bool is_reached(const struct relay *relay, const struct context *context)
{
	return context->wire && context->tracked.device == relay->device;
}

static struct in6_addr destination_of(const struct relay_header *header)
{
	struct in6_addr address;

	memcpy(&address, &header->envelope.destination, sizeof(address));
	return address;
}

static bool pass_to_members(struct relay *relay, const struct run *run)
{
	struct in6_addr address = destination_of(run->header);
	const struct multicast_group *group = group_find(&relay->device->core->groups, &address);
	const struct membership *member;
	bool taken = false;

	if (!group)
		return false;
	relay->multicast_round++;
	LIST_FOREACH(member, &group->members, in_group) {
		struct context *context = member->qp->tracked.context;

		if (!is_reached(relay, context) ||
		    context->wire->multicast_round == relay->multicast_round)
			continue;
		context->wire->multicast_round = relay->multicast_round;
		pass_on(relay, run, context, NULL);
		taken = true;
	}
	return taken;
}

static bool pass_to_manager(struct relay *relay, const struct run *run)
{
	size_t frame_size = run->header->frame_size;

	if (!mad_handler)
		return false;
	/* The handler may change what the waiting messages point to. */
	flush(relay);
	for (size_t at = 0; at < run->size; at += frame_size)
		mad_handler(mad_argument, relay->device, run->header, run->frames + at,
			    MIN(frame_size, run->size - at));
	return true;
}

static bool pass_to_owner(struct relay *relay, const struct run *run, uint32_t qpn)
{
	struct flow *flow = flow_find(relay->device->core, qpn);

	if (!flow || flow->transport != USNIC_TRANSPORT_ROCE ||
	    !is_reached(relay, flow->tracked.context))
		return false;
	pass_on(relay, run, flow->tracked.context, flow);
	return true;
}

static void reject(struct relay *relay, const struct run *run)
{
	size_t frame_size = run->header->frame_size;

	for (size_t at = 0; at < run->size; at += frame_size)
		reject_frame(relay->device, &relay->reject_budget, run->header, run->frames + at,
			     MIN(frame_size, run->size - at));
}

static void route(struct relay *relay, const struct run *run, uint32_t qpn)
{
	if (qpn == NO_QPN) {
		count_drops(relay, COUNTER_DROP_MALFORMED, frames_in(run));
	} else if (gid_is_multicast(run->header->envelope.destination.raw)) {
		if (qpn != MULTICAST_QPN || !pass_to_members(relay, run))
			count_drops(relay, COUNTER_DROP_WRONG_ADDRESS, frames_in(run));
	} else if (qpn == MANAGEMENT_QPN ? !pass_to_manager(relay, run)
					 : !pass_to_owner(relay, run, qpn)) {
		count_drops(relay, COUNTER_DROP_UNKNOWN_QP, frames_in(run));
		if (relay->device->settings.type == USNIC_DEVICE_EFA)
			reject(relay, run);
	}
}

static uint32_t qpn_at(const struct run *bundle, size_t at)
{
	uint32_t word;

	if (MIN(bundle->header->frame_size, bundle->size - at) < FRAME_SIZE_MIN)
		return NO_QPN;
	memcpy(&word, bundle->frames + at + FRAME_QPN_OFFSET, sizeof(word));
	return ntohl(word) & QPN_MASK;
}

static void split(struct relay *relay, const struct run *bundle)
{
	size_t at = 0;

	do {
		uint32_t qpn = qpn_at(bundle, at);
		size_t start = at;

		do
			at = MIN(at + bundle->header->frame_size, bundle->size);
		while (at < bundle->size && qpn_at(bundle, at) == qpn);
		route(relay, &(struct run){ bundle->header, bundle->frames + start, at - start },
		      qpn);
	} while (at < bundle->size);
}

static void read_control(struct relay *relay, const struct cmsghdr *control,
			 struct relay_header *header)
{
	int level = control->cmsg_level, type = control->cmsg_type;
	uint32_t number = 0;

	memcpy(&number, CMSG_DATA(control), MIN(sizeof(number), control->cmsg_len - CMSG_LEN(0)));
	if (level == IPPROTO_IPV6 && type == IPV6_PKTINFO) {
		memcpy(&header->envelope.destination,
		       CMSG_DATA(control) + offsetof(struct in6_pktinfo, ipi6_addr),
		       sizeof(header->envelope.destination));
	} else if (level == IPPROTO_IP && type == IP_TOS) {
		header->traffic_class = *CMSG_DATA(control);
	} else if (level == IPPROTO_IPV6 && type == IPV6_TCLASS) {
		header->traffic_class = number;
	} else if ((level == IPPROTO_IP && type == IP_TTL) ||
		   (level == IPPROTO_IPV6 && type == IPV6_HOPLIMIT)) {
		header->hop_limit = number;
	} else if (level == IPPROTO_IPV6 && type == IPV6_FLOWINFO) {
		header->flow_label = ntohl(number) & FLOW_LABEL_MASK;
	} else if (level == IPPROTO_UDP && type == UDP_GRO && number) {
		header->frame_size = number;
	} else if (level == SOL_SOCKET && type == SO_RXQ_OVFL) {
		count_drops(relay, COUNTER_DROP_PORT_FULL, number - relay->overflows);
		relay->overflows = number;
	}
}

static void take(struct relay *relay, int index)
{
	struct msghdr *message = &relay->incoming[index].msg_hdr;
	struct arrival *arrival = &relay->arrivals[index];
	struct relay_header *header = &relay->headers[index];
	const struct run bundle = { header, arrival->data, relay->incoming[index].msg_len };
	struct in6_addr destination;

	*header = (struct relay_header){ .envelope.source_port = ntohs(arrival->source.sin6_port),
					 .frame_size = bundle.size };
	memcpy(&header->envelope.source, &arrival->source.sin6_addr,
	       sizeof(header->envelope.source));
	for (struct cmsghdr *control = CMSG_FIRSTHDR(message); control;
	     control = CMSG_NXTHDR(message, control))
		read_control(relay, control, header);
	destination = destination_of(header);

	if (message->msg_flags & (MSG_TRUNC | MSG_CTRUNC))
		count_drops(relay, COUNTER_DROP_MALFORMED, frames_in(&bundle));
	else if (gid_is_multicast(destination.s6_addr) ||
		 gid_table_has(&relay->device->gids, &destination))
		split(relay, &bundle);
	else
		count_drops(relay, COUNTER_DROP_WRONG_ADDRESS, frames_in(&bundle));
}

void relay_take_turn(struct relay *relay, int socket)
{
	int count;

	for (int i = 0; i < RELAY_BATCH; i++) {
		struct arrival *arrival = &relay->arrivals[i];

		arrival->vector = (struct iovec){ arrival->data, sizeof(arrival->data) };
		relay->incoming[i].msg_hdr = (struct msghdr){
			.msg_name = &arrival->source,
			.msg_namelen = sizeof(arrival->source),
			.msg_iov = &arrival->vector,
			.msg_iovlen = 1,
			.msg_control = arrival->control,
			.msg_controllen = sizeof(arrival->control),
		};
	}
	count = recvmmsg(socket, relay->incoming, RELAY_BATCH, MSG_DONTWAIT, NULL);
	for (int i = 0; i < count; i++)
		take(relay, i);
	flush(relay);
}

void relay_forget_socket(struct relay *relay)
{
	if (relay)
		relay->overflows = 0;
}

int relay_create(struct device *device, struct relay **ret_relay, struct refusal *refusal)
{
	struct relay *relay = calloc(1, sizeof(*relay));

	if (!relay)
		return refuse(refusal, -ENOMEM, "there is no memory for the relay");
	relay->device = device;
	*ret_relay = relay;
	return 0;
}

void relay_destroy(struct relay *relay)
{
	free(relay);
}
