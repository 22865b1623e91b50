#include "daemon/net/reject.h"

#include <netinet/ip.h>

#include "daemon/core/device.h"
#include "daemon/net/port.h"
#include "proto/srd.h"

#define COST NSEC_PER_MSEC
#define BURST (256 * COST)

static bool spend(struct reject_budget *budget)
{
	uint64_t now = monotonic_ns();
	uint64_t paid_until = MAX(budget->paid_until, now) + COST;

	if (paid_until - now > BURST)
		return false;
	budget->paid_until = paid_until;
	return true;
}

static bool is_from_another_host(const struct device *device, const struct relay_header *header)
{
	struct in6_addr source;

	memcpy(&source, &header->envelope.source, sizeof(source));
	return gid_is_routable_unicast(&source) && !gid_table_has(&device->gids, &source);
}

static void answer(struct device *device, const struct relay_header *arrival,
		   const struct packet *request, const char *payload)
{
	const struct relay_header header = {
		.envelope = { arrival->envelope.destination, arrival->envelope.source, ROCE_PORT,
			      0 },
		.traffic_class = arrival->traffic_class & ~IPTOS_ECN_MASK,
	};
	char frame[ROCE_BTH_SIZE + SRD_RESPONSE_HEADER_SIZE + ROCE_TRAILER_MAX];
	uint64_t *counters = device->account.counters;
	struct srd_header srd;
	struct packet reject;

	srd_header_read(payload, request->opcode, &srd);
	reject = srd_reject(request, &srd, SRD_BAD_QP, frame + roce_payload_offset(SRD_REJECT));
	roce_encode(frame, &reject, &header.envelope);
	if (port_send(device, &header, frame, roce_frame_size(&reject))) {
		counters[COUNTER_SEND_ERR]++;
		return;
	}
	counters[COUNTER_SENT_PKTS]++;
	counters[COUNTER_WIRE_SENT_PKTS]++;
}

void reject_frame(struct device *device, struct reject_budget *budget,
		  const struct relay_header *header, char *frame, size_t size)
{
	struct roce_envelope envelope = header->envelope;
	struct packet request;
	char *payload;

	/* The budget comes before the ICRC, so that it bounds that work too. */
	if (srd_is_request(frame[0]) && is_from_another_host(device, header) && spend(budget) &&
	    roce_decode(frame, size, &envelope, &request, &payload) == ROCE_GOOD)
		answer(device, header, &request, payload);
}
