/* An SRD QP's table of peers, read by the protocol of proto/srd.h. */
#include "daemon/core/snapshot.h"
#include "proto/srd.h"

#define A(id) USNIC_ATTR_##id

/* False for a row that is free, changes hands meanwhile, or has a state that there is not. */
static bool read_row(const struct qp *qp, uint64_t offset, struct srd_peer_row *row)
{
	const struct memory *memory = &qp->tracked.context->memory;
	uint32_t before, after;

	region_read(memory, qp->region, offset, &before, sizeof(before));
	atomic_thread_fence(memory_order_acquire);
	region_read(memory, qp->region, offset, row, sizeof(*row));
	atomic_thread_fence(memory_order_acquire);
	region_read(memory, qp->region, offset, &after, sizeof(after));
	return before && before == after && row->state <= SRD_PEER_SILENT;
}

static void put_row(const struct srd_peer_row *row, struct record *record)
{
	unsigned int paths = MIN(row->path_count, (unsigned int)SRD_PATHS_MAX);
	size_t nest = record_nest_begin(record, A(PEER));

	record_put_bytes(record, A(DGID), &row->gid, sizeof(row->gid));
	record_put_number(record, A(RQPN), row->qpn & QPN_MASK);
	record_put_number(record, A(PEER_STATE), row->state);
	record_put_number(record, A(PEER_MESSAGES), row->messages);
	record_put_number(record, A(SEND_WINDOW), row->window);
	record_put_number(record, A(PEER_IN_FLIGHT), row->in_flight);
	if (row->rtt_us)
		record_put_number(record, A(RTT_US), row->rtt_us);
	record_put_number(record, A(PEER_PATHS), paths);
	record_put_number(record, A(PEER_PATHS_DOWN),
			  __builtin_popcount(row->paths_down & ((1U << paths) - 1)));
	record_put_number(record, A(PEER_SENT), row->sent);
	record_put_number(record, A(PEER_RESENT), row->resent);
	record_put_number(record, A(PEER_RNR_RETRIES), row->rnr_retries);
	record_nest_end(record, nest);
}

void snapshot_peers(const struct qp *qp, struct record *record)
{
	const struct memory *memory = &qp->tracked.context->memory;
	struct qp_layout layout = qp_layout_of(&qp->capacity);
	uint64_t table = srd_table_offset(&layout);
	uint64_t rows = table + offsetof(struct srd_peer_table, rows);
	uint32_t peers, rows_used;

	region_read(memory, qp->region, table + offsetof(struct srd_peer_table, peers), &peers,
		    sizeof(peers));
	region_read(memory, qp->region, table + offsetof(struct srd_peer_table, rows_used),
		    &rows_used, sizeof(rows_used));
	record_put_number(record, A(PEER_COUNT), peers);
	for (uint32_t index = 0; index < MIN(rows_used, (uint32_t)SRD_PEER_ROWS); index++) {
		struct srd_peer_row row;

		if (read_row(qp, rows + index * sizeof(row), &row))
			put_row(&row, record);
	}
}
