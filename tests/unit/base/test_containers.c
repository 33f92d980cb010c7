#include <criterion/criterion.h>

#include "base/heap.h"
#include "base/jute.h"
#include "base/map.h"
#include "base/protobuf.h"
#include "base/random.h"
#include "protocols/etcd.pb-c.h"

enum {
    ITEMS = 500,
    STEPS = 50000
};

static struct slice key_of_number(const void *item)
{
    return slice_of(item, sizeof(size_t));
}

Test(map, agrees_with_an_array_while_growing_and_shrinking)
{
    size_t numbers[ITEMS];
    bool present[ITEMS] = {false};
    struct map m;
    uint64_t random = 1;
    map_init(&m, key_of_number, 7);
    for (size_t step = 0; step < STEPS; step++) {
        size_t i = random_below(&random, ITEMS);
        bool filling = step / 5000 % 2 == 0;
        numbers[i] = i;
        cr_assert_eq(map_get(&m, key_of_number(&i)), present[i] ? &numbers[i] : NULL);
        if (filling && !present[i])
            map_add(&m, &numbers[i]);
        if (!filling && present[i])
            map_remove(&m, &numbers[i]);
        present[i] = filling;
    }
    map_fini(&m);
}

Test(heap, always_offers_the_least_key)
{
    struct heap_node nodes[ITEMS] = {{0}};
    struct heap h = {0};
    uint64_t random = 2;
    for (size_t step = 0; step < STEPS / 10; step++) {
        struct heap_node *node = &nodes[random_below(&random, ITEMS)];
        if (random_below(&random, 3))
            heap_set(&h, node, random_below(&random, 1000));
        else
            heap_remove(&h, h.count && step % 2 ? heap_least(&h) : node);

        uint64_t least = UINT64_MAX;
        for (size_t i = 0; i < ITEMS; i++)
            if (heap_holds(&nodes[i]))
                least = MIN(least, nodes[i].key);
        cr_assert_eq(h.count ? heap_least(&h)->key : UINT64_MAX, least);
    }
    heap_fini(&h);
}

Test(jute, tells_null_from_empty)
{
    struct jute_reader in = jute_reader_of(SLICE("\xff\xff\xff\xff\0\0\0\0"), NULL);
    cr_assert_null(jute_read_buffer(&in).data);
    cr_assert_not_null(jute_read_buffer(&in).data);
    cr_assert_not(in.failed);
}

Test(jute, refuses_a_count_that_the_input_cannot_hold)
{
    int32_t count;
    struct jute_reader in = jute_reader_of(SLICE("\x7f\xff\xff\xff\0\0\0\0"), NULL);
    cr_assert_null(jute_read_vector(&in, &count, 16, 4));
    cr_assert(in.failed && count == 0);
}

static bool decodes_txns_nested(size_t depth)
{
    struct arena arena = {0};
    Etcdserverpb__TxnRequest *txn = NULL;
    for (size_t level = 0; level < depth; level++) {
        Etcdserverpb__RequestOp **ops = arena_alloc(&arena, sizeof(Etcdserverpb__RequestOp *));
        ops[0] = arena_alloc(&arena, sizeof *ops[0]);
        etcdserverpb__request_op__init(ops[0]);
        ops[0]->request_case = ETCDSERVERPB__REQUEST_OP__REQUEST_REQUEST_TXN;
        ops[0]->request_txn = txn;
        txn = arena_alloc(&arena, sizeof *txn);
        etcdserverpb__txn_request__init(txn);
        txn->success = ops;
        txn->n_success = level > 0;
    }
    struct buf bytes = {0};
    protobuf_encode(&bytes, &txn->base);
    bool decoded = protobuf_decode(txn->base.descriptor, buf_slice(&bytes), &arena) != NULL;
    buf_fini(&bytes);
    arena_fini(&arena);
    return decoded;
}

Test(protobuf, bounds_nesting)
{
    cr_assert(decodes_txns_nested(PROTOBUF_DEPTH_MAX / 2));
    cr_assert_not(decodes_txns_nested(PROTOBUF_DEPTH_MAX / 2 + 1));
}
