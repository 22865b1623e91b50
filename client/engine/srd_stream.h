/* What an SRD responder remembers of each stream of requests: a verdict for each number in use. */
#ifndef CLIENT_ENGINE_SRD_STREAM_H
#define CLIENT_ENGINE_SRD_STREAM_H

#include "client/engine/srd_state.h"

enum {
	/* For all the QPs of a context: streams on the wire, and those that have had only an OPEN.
	 */
	SRD_STREAMS_MAX = 32768,
	SRD_UNUSED_STREAMS_MAX = 4096,
	/* Those from one GID on the wire, and those on local links. */
	SRD_SOURCE_STREAMS_MAX = 8192,
	SRD_LOCAL_STREAMS_MAX = 8192,
};

/* It has no padding, and is compared as bytes. */
struct srd_stream_key {
	union ibv_gid gid;
	uint32_t qpn;
	uint32_t number;
	uint32_t link_id;
	uint32_t sgid_index;
};

struct srd_stream {
	struct srd_stream_key key;
	struct srd *srd;
	struct link *link;
	/* NULL on a local link. */
	struct srd_source *source;
	/* The way back. */
	struct srd_peer_key requester;
	uint32_t token;
	/* Whether it has had a request other than OPEN, and so which list of the engine it is in.
	 */
	bool used;
	TAILQ_ENTRY(srd_stream) entry;
	uint64_t heard_at;

	/* Queued while an ACK is owed. */
	struct sender sender;
	/* What the next ACK repeats of the latest request. */
	uint32_t echo_sequence;
	uint8_t echo_path;
	uint8_t echo_attempt;
	uint8_t ack_path;
	bool congested;
	/* An ACK has left that may have been lost. */
	bool in_doubt;

	/* A ring of enum srd_verdict: from the requester's base to just after the last number seen.
	 */
	uint32_t base;
	uint32_t end;
	uint8_t verdicts[SRD_SPAN];
};

/* The most data in one packet. */
static inline uint32_t srd_segment_max(const struct link *link)
{
	uint32_t mtu = link->engine->port_mtu;

	return link->segment_max > mtu + SRD_LOCAL_OVERHEAD ? link->segment_max - SRD_LOCAL_OVERHEAD
							    : mtu;
}

/* Counts as a wire would: a packet for each MTU, and only the bytes of messages. */
static inline void srd_count_packet(const struct qp *qp, uint8_t opcode, uint32_t length,
				    enum counter packets, enum counter bytes)
{
	length = opcode == SRD_ACK ? 0 : length;
	qp_count(qp, packets, psn_count(length, qp->mtu_order));
	qp_count(qp, bytes, length);
}

/* -1 if it is none of the port's. */
int srd_gid_index(const struct engine *engine, const union ibv_gid *gid);

struct srd_stream *srd_stream_find(struct srd *srd, const struct srd_stream_key *key);
/* NULL if there is no room for it. */
struct srd_stream *srd_stream_create(struct srd *srd, struct link *link,
				     const struct srd_stream_key *key, uint32_t base);
/* Takes note of a request. Returns where its verdict is kept, or NULL if that is forgotten. */
uint8_t *srd_stream_admit(struct srd_stream *stream, const struct srd_header *header,
			  uint32_t sequence);
/* Has an ACK sent after this batch of packets. */
void srd_stream_acknowledge(struct srd_stream *stream, const struct srd_header *header,
			    uint32_t sequence);

/* Sends the ACKs that are owed, and repeats those in doubt: of one QP, or else of all. */
void srd_streams_take_leave(struct engine *engine, const struct srd *srd);
void srd_streams_leave_link(const struct link *link);
void srd_streams_free(struct srd *srd);

#endif
