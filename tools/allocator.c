#include <jemalloc/jemalloc.h>

/* Keys are found at random in much memory, so huge pages spare most misses of the TLB; few arenas
 * keep few of them partly used. What a burst has freed goes back within a second, even if nothing
 * follows it. $MALLOC_CONF overrides any of this. */
const char *malloc_conf = "thp:always,narenas:4,background_thread:true,dirty_decay_ms:1000";
