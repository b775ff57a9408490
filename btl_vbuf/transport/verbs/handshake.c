/* Connects one channel through rdma_cm, which settles GID, VLAN and route, from either side. */
#include "transport/verbs/verbs.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    RESOLVE_MS = 2000,
    NO_LISTENER = 8, /* InfiniBand's reason for a rejection: invalid service id */
    EVENTS_A_TURN = 64,
};

static const struct vbuf_link_host *host_of(const struct verbs_channel *channel)
{
    return channel->peer->verbs->link.host;
}

static bool resolve(struct verbs_channel *channel)
{
    struct verbs_link *verbs = channel->peer->verbs;
    const struct verbs_pair *pair = channel->pair;
    const struct verbs_card *card = channel->peer->conn->card;
    const struct vbuf_port_address *ours = &verbs->rails[pair->rail].port.address[pair->address];
    const struct verbs_card_address *theirs =
        &card->rail[pair->remote_rail].address[pair->remote_address];
    struct sockaddr_storage from = vbuf_network_to_socket(&ours->network, 0, ours->scope);
    struct sockaddr_storage to = vbuf_network_to_socket(
        &theirs->network, channel->role == VERBS_KNOCK ? theirs->knock_port : theirs->port,
        ours->scope);
    struct rdma_cm_id *id;
    if (rdma_create_id(verbs->events, &id, channel, RDMA_PS_TCP) != 0)
        return false;
    channel->id = id;
    return rdma_resolve_addr(id, (struct sockaddr *)&from, (struct sockaddr *)&to, RESOLVE_MS) == 0;
}

bool verbs_dial(struct verbs_peer *peer, struct verbs_pair *pair, enum verbs_role role)
{
    struct verbs_channel *channel = verbs_channel_create(peer, role, pair->rail);
    if (!channel)
        return false;
    peer->verbs->attempts++;
    channel->pair = pair;
    channel->remote_rail = pair->remote_rail;
    if (peer->conn->on_trial) /* a call and a knock then take the time of one */
        channel->deadline -= 500 * host_of(channel)->config->probe_timeout;
    else if (pair->failures > 1) /* the listener may just be slow */
        channel->deadline += 1000 * host_of(channel)->config->probe_timeout;
    if (!resolve(channel))
        verbs_attempt_failed(channel, "our address or the route to it is gone");
    return true;
}

/* A kernel that lacks an option keeps its default. */
static void set_options(struct verbs_channel *channel)
{
    const struct vbuf_config *config = host_of(channel)->config;
    uint8_t traffic_class = config->traffic_class, timeout = config->ack_timeout;
    if (traffic_class)
        rdma_set_option(channel->id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &traffic_class, 1);
    if (!channel->iwarp)
        rdma_set_option(channel->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1);
}

static bool on_address(struct verbs_channel *channel)
{
    set_options(channel);
    if (channel->path)
        return rdma_set_option(channel->id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, channel->path,
                               sizeof *channel->path) == 0;
    return rdma_resolve_route(channel->id, RESOLVE_MS) == 0;
}

/* rdma_cm takes a service level only inside a whole path, and only in place of resolving one. */
static bool start_again_with_service_level(struct verbs_channel *channel, unsigned level)
{
    const struct ibv_sa_path_rec *found = channel->id->route.path_rec;
    if (!(channel->path = malloc(sizeof *channel->path)))
        return false;
    *channel->path = (struct ibv_path_data){
        .flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL,
        .path = {.dgid = found->dgid,
                 .sgid = found->sgid,
                 .dlid = found->dlid,
                 .slid = found->slid,
                 .flowlabel_hoplimit = htobe32(be32toh(found->flow_label) << 8 | found->hop_limit),
                 .tclass = found->traffic_class,
                 .reversible_numpath = IBV_PATH_RECORD_REVERSIBLE | 1,
                 .pkey = found->pkey,
                 .qosclass_sl = htobe16(level),
                 .mtu = found->mtu_selector << 6 | found->mtu,
                 .rate = found->rate_selector << 6 | found->rate,
                 .packetlifetime = found->packet_life_time_selector << 6 | found->packet_life_time,
                 .preference = found->preference}};
    rdma_destroy_id(channel->id);
    channel->id = NULL;
    return resolve(channel);
}

/* Credit is exact, so a send that finds no receive is a fault and is not retried. */
static struct rdma_conn_param offer(struct verbs_channel *channel, struct verbs_hello *hello)
{
    const struct verbs_peer *peer = channel->peer;
    const struct verbs_rail *rail = &peer->verbs->rails[channel->rail];
    const struct vbuf_link_host *host = host_of(channel);
    uint32_t depth =
        channel->guest ? vbuf_min(rail->read_depth, channel->theirs.read_depth) : rail->read_depth;
    *hello = (struct verbs_hello){.version = VBUF_WIRE_VERSION,
                                  .role = channel->role,
                                  .rail = channel->rail,
                                  .epoch = channel->guest
                                               ? channel->theirs.epoch
                                               : peer->epoch + (channel->role == VERBS_MESSAGES),
                                  .secret = channel->guest ? host->secret : peer->conn->secret,
                                  .name = host->config->name,
                                  .mailbox = (uintptr_t)&peer->page->mailbox,
                                  .mailbox_key = peer->block.mr[channel->rail].rkey,
                                  .max_transfer = rail->port.max_transfer,
                                  .speed = rail->port.speed,
                                  .read_depth = depth,
                                  .greeting = host->events->greet(peer->conn)};
    return (struct rdma_conn_param){.private_data = hello,
                                    .private_data_len = sizeof *hello,
                                    .responder_resources = depth,
                                    .initiator_depth = depth,
                                    .retry_count = host->config->retry_count};
}

static bool on_route(struct verbs_channel *channel)
{
    unsigned level = host_of(channel)->config->service_level;
    if (level && !channel->path && channel->id->route.num_paths &&
        channel->peer->verbs->rails[channel->rail].port.fabric == VBUF_INFINIBAND)
        return start_again_with_service_level(channel, level);
    if (!verbs_channel_equip(channel))
        return false;
    channel->call.parameters = offer(channel, &channel->call.hello);
    verbs_channel_enter(channel, VERBS_CONNECTING);
    verbs_call_place(channel);
    return true;
}

static void on_no_queue_pair(struct verbs_channel *channel)
{
    struct verbs_peer *peer = channel->peer;
    if (channel->cq_room_soon) { /* no fault of the pair's */
        verbs_channel_destroy(channel);
    } else if (channel->role != VERBS_STRIPE && !peer->knock_unanswered &&
               verbs_has_abandoned_call(peer)) {
        /* That holds the memory for a knock, without which a stopped peer would pass for dead. */
        peer->outage_since = host_of(channel)->now;
        channel->pair->retry_at = peer->outage_since + 1000;
        verbs_channel_destroy(channel);
    } else {
        verbs_attempt_failed(channel, "we cannot make a queue pair; the memlock limit "
                                      "(ulimit -l) or btl_vbuf_max_pinned may be too low");
    }
}

static bool is_sound(const struct verbs_hello *hello, uint64_t secret)
{
    return hello->version == VBUF_WIRE_VERSION && hello->secret == secret &&
           (hello->role == VERBS_MESSAGES || hello->role == VERBS_STRIPE) &&
           hello->rail < VBUF_MAX_RAILS && hello->read_depth && hello->speed &&
           hello->max_transfer >= 4096;
}

void verbs_channel_opened(struct verbs_channel *channel)
{
    struct verbs_peer *peer = channel->peer;
    const struct verbs_rail *rail = &peer->verbs->rails[channel->rail];
    const struct vbuf_link_host *host = host_of(channel);
    peer->verbs->attempts -= !channel->guest;
    verbs_channel_enter(channel, VERBS_OPEN);
    channel->remote_rail = channel->theirs.rail;
    channel->speed = vbuf_min(rail->port.speed, channel->theirs.speed);
    channel->rdma_window = vbuf_min(vbuf_min(rail->read_depth, channel->theirs.read_depth),
                                    VERBS_RDMA_REQUESTS / (1 + channel->iwarp));
    channel->heard_at = channel->probed_at = host->now;
    verbs_attend(peer);
    if (channel->role == VERBS_STRIPE) {
        if (!channel->guest && vbuf_much_slower(peer->primary->speed, channel->speed)) {
            channel->pair->failures = 0;
            verbs_break(peer, peer->primary, "a faster rail came back");
        }
        return;
    }
    peer->in_outage = peer->in_outage && peer->epoch;
    peer->epoch = channel->theirs.epoch;
    peer->wanted = true;
    peer->knock_unanswered = false;
    peer->conn->room = VERBS_FRAMES;
    if (!channel->guest)
        verbs_post_first_word(channel);
    if (!peer->broken)
        host->events->up(peer->conn, channel->theirs.greeting);
}

static void on_established(struct verbs_channel *channel, const struct verbs_hello *hello)
{
    struct verbs_peer *peer = channel->peer;
    if (channel->guest) {
        /* On iWARP the caller has to send first, so a guest for messages opens when it has. */
        if (channel->role == VERBS_STRIPE && channel->state == VERBS_ACCEPTED)
            verbs_channel_opened(channel);
        return;
    }
    if (!is_sound(hello, peer->conn->secret) || hello->role != channel->role ||
        hello->name != peer->conn->name) {
        verbs_attempt_failed(channel, "something else answered at its address");
        return;
    }
    channel->theirs = *hello;
    channel->pair->worked = true;
    channel->pair->refused = channel->pair->knock_next = false;
    verbs_channel_opened(channel);
}

static void on_rejected(struct verbs_channel *channel, int status, const struct verbs_hello *hello)
{
    struct verbs_peer *peer = channel->peer;
    struct verbs_pair *pair = channel->pair;
    uint64_t now = host_of(channel)->now;
    bool from_vbuf = hello->version == VBUF_WIRE_VERSION;
    if (channel->role == VERBS_KNOCK) {
        /* Its host answers, so it is busy or stopped, and is waited for. */
        peer->outage_since = now;
        peer->conn->host_answers = true;
        pair->knock_next = peer->knock_unanswered = false;
        verbs_channel_destroy(channel);
    } else if (from_vbuf && hello->role == VERBS_LATER) {
        peer->conn->host_answers = true;
        peer->trouble = "it keeps putting us off, perhaps for want of pinned memory";
        pair->retry_at = now + (channel->role == VERBS_STRIPE ? 1000 : 50);
        verbs_channel_destroy(channel);
    } else {
        bool refused = from_vbuf || status == NO_LISTENER || status == -ECONNREFUSED;
        verbs_attempt_failed(channel, "its host rejects our calls");
        peer->turned_us_away = from_vbuf;
        pair->refused = refused;
        pair->has_failed |= refused;
        pair->knock_next = !refused;
    }
}

/* siw reports a refusal this way, and not by an event. */
void verbs_call_failed(struct verbs_channel *channel, int error)
{
    if (error == ECONNREFUSED)
        on_rejected(channel, -error, &(struct verbs_hello){0});
    else
        verbs_attempt_failed(channel, "our device cannot place the call");
}

static void on_channel_event(struct verbs_link *verbs, struct verbs_channel *channel,
                             enum rdma_cm_event_type event, int status,
                             const struct verbs_hello *hello)
{
    if (event == RDMA_CM_EVENT_TIMEWAIT_EXIT || event == RDMA_CM_EVENT_ADDR_CHANGE)
        return;
    verbs_call_answered(channel);
    if (!channel->peer) {
        verbs_channel_release(verbs, channel);
        return;
    }
    if (channel->peer->broken)
        return;
    switch (event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        if (!on_address(channel))
            verbs_attempt_failed(channel, "no route to it can be found");
        break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        if (!on_route(channel))
            on_no_queue_pair(channel);
        break;
    case RDMA_CM_EVENT_ESTABLISHED:
        on_established(channel, hello);
        break;
    default:
        if (channel->state == VERBS_OPEN)
            verbs_break(channel->peer, NULL, "it closed the connection");
        else if (event == RDMA_CM_EVENT_REJECTED && !channel->guest)
            on_rejected(channel, status, hello);
        else
            verbs_attempt_failed(channel, channel->state == VERBS_RESOLVING
                                              ? "its address does not answer"
                                              : "our calls get no answer");
    }
}

/* Whether to take a request for messages. It then replaces whatever we have. */
static bool yields_to(const struct verbs_peer *peer, const struct verbs_hello *hello)
{
    const struct verbs_channel *own = peer->primary;
    if (hello->epoch <= peer->epoch)
        return false; /* from before the connection that we have, or had */
    bool crossing = own && !own->guest && own->role == VERBS_MESSAGES &&
                    own->state == VERBS_CONNECTING && hello->epoch == peer->epoch + 1;
    return !crossing || hello->name < peer->verbs->link.host->config->name;
}

static int rail_serving(const struct verbs_link *verbs, const struct rdma_cm_id *listener)
{
    for (unsigned rail = 0; rail < verbs->link.rails; rail++)
        for (size_t i = 0; i < VBUF_COUNT(verbs->rails[rail].ids); i++)
            if (verbs->rails[rail].ids[i] == listener)
                return (int)rail;
    return -1;
}

/* The channel for a request, or NULL with the reason in *verdict. */
static struct verbs_channel *admit(struct verbs_link *verbs, int rail,
                                   const struct verbs_hello *hello, enum verbs_role *verdict)
{
    struct vbuf_link_host *host = verbs->link.host;
    *verdict = VERBS_NEVER;
    if (rail < 0 || !is_sound(hello, host->secret)) {
        host->counters->refused_connections++;
        return NULL;
    }
    struct vbuf_conn *conn = host->events->accept(&verbs->link, hello->name);
    if (!conn)
        return NULL;
    *verdict = VERBS_LATER;
    struct verbs_peer *peer = verbs_peer_for(conn);
    if (!peer)
        return NULL;
    if (hello->role == VERBS_STRIPE)
        return verbs_is_up(peer) && hello->epoch == peer->epoch
                   ? verbs_channel_create(peer, VERBS_STRIPE, rail)
                   : NULL;
    if (!yields_to(peer, hello))
        return NULL;
    if (peer->broken || verbs_is_up(peer)) {
        verbs_break(peer, NULL, "it found the connection broken");
        if (!verbs_end_epoch(peer))
            return NULL;
    } else if (peer->primary) {
        verbs_channel_destroy(peer->primary);
    }
    return verbs_channel_create(peer, VERBS_MESSAGES, rail);
}

static void reject(struct rdma_cm_id *id, enum verbs_role verdict)
{
    struct verbs_hello answer = {.version = VBUF_WIRE_VERSION, .role = verdict};
    rdma_reject(id, &answer, offsetof(struct verbs_hello, epoch));
}

static void on_request(struct verbs_link *verbs, struct rdma_cm_id *id, int rail,
                       const struct verbs_hello *theirs)
{
    enum verbs_role verdict;
    struct verbs_channel *channel = admit(verbs, rail, theirs, &verdict);
    if (!channel) {
        reject(id, verdict);
        rdma_destroy_id(id);
        return;
    }
    id->context = channel;
    channel->id = id;
    channel->guest = true;
    channel->theirs = *theirs;
    set_options(channel);
    struct verbs_hello hello;
    struct rdma_conn_param parameters = offer(channel, &hello);
    if (verbs_channel_equip(channel) && rdma_accept(id, &parameters) == 0) {
        verbs_channel_enter(channel, VERBS_ACCEPTED);
        return;
    }
    reject(id, VERBS_LATER);
    verbs_channel_destroy(channel);
}

void verbs_read_connection_events(struct verbs_link *verbs)
{
    struct rdma_cm_event *pending;
    for (int turn = 0; turn < EVENTS_A_TURN && rdma_get_cm_event(verbs->events, &pending) == 0;
         turn++) {
        /* Copied and acknowledged first, since destroying an id waits for that. */
        struct rdma_cm_event event = *pending;
        struct verbs_hello hello = {0};
        if (event.param.conn.private_data)
            memcpy(&hello, event.param.conn.private_data,
                   vbuf_min(event.param.conn.private_data_len, sizeof hello));
        rdma_ack_cm_event(pending);

        if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST)
            on_request(verbs, event.id, rail_serving(verbs, event.listen_id), &hello);
        else if (event.id->context)
            on_channel_event(verbs, event.id->context, event.event, event.status, &hello);
        else if (event.event == RDMA_CM_EVENT_DEVICE_REMOVAL)
            verbs_rail_removed(verbs, event.id);
    }
}
