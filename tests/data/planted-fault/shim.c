/* Applies the fault FAULT to each map list on its way from a program to libgomp. */
#include <stddef.h>

enum fault {
  TO_AS_ALLOC,
  FROM_AS_ALLOC,
  TOFROM_AS_TO,
  TO_AS_TOFROM,
  RELEASE_AS_FROM,
  ALWAYS_DROPPED,
  ALWAYS_ADDED,
  DELETE_AS_RELEASE,
  RELEASE_AS_DELETE,
  SIZE_HALVED,
  BIAS_CHANGED,
  ATTACH_DROPPED,
  ENTER_ITEMS_DROPPED,
  UPDATE_ITEMS_DROPPED,
};

enum construct { STRUCTURED, ENTER_DATA, EXIT_DATA };

/* Values of GCC's enum gomp_map_kind. libgomp passes a BY_VALUE entry on without mapping it. */
enum { ALLOC, TO, FROM, TOFROM, DELETE = 0x07, BY_VALUE = 0x0d, ALWAYS = 0x10, RELEASE = 0x17, ATTACH = 0x50 };
enum { EXIT_DATA_FLAG = 2 };

void GOMP_target_ext(int, void *, size_t, void **, size_t *, unsigned short *, unsigned, void **, void **);
void GOMP_target_data_ext(int, size_t, void **, size_t *, unsigned short *);
void GOMP_target_enter_exit_data(int, size_t, void **, size_t *, unsigned short *, unsigned, void **);
void GOMP_target_update_ext(int, size_t, void **, size_t *, unsigned short *, unsigned, void **);

static int change_kind(enum construct construct, int kind) {
  switch (FAULT) {
  case TO_AS_ALLOC: return kind == TO ? ALLOC : kind;
  case FROM_AS_ALLOC: return kind != FROM ? kind : construct == EXIT_DATA ? RELEASE : ALLOC;
  case TOFROM_AS_TO: return kind == TOFROM ? TO : kind;
  case TO_AS_TOFROM: return kind == TO && construct == STRUCTURED ? TOFROM : kind;
  case RELEASE_AS_FROM: return kind == RELEASE ? FROM : kind;
  case ALWAYS_DROPPED: return kind > ALWAYS && kind <= (ALWAYS | TOFROM) ? kind - ALWAYS : kind;
  case ALWAYS_ADDED: return kind == TO ? ALWAYS | TO : kind;
  case DELETE_AS_RELEASE: return kind == DELETE ? RELEASE : kind;
  case RELEASE_AS_DELETE: return kind == RELEASE ? DELETE : kind;
  case ATTACH_DROPPED: return kind == ATTACH ? BY_VALUE : kind;
  default: return kind;
  }
}

/* The size of an ATTACH entry is its bias. */
static size_t change_size(enum construct construct, int kind, size_t size) {
  if (FAULT == SIZE_HALVED && construct == STRUCTURED && kind == TOFROM && size % 16 == 0) return size / 2;
  return FAULT == BIAS_CHANGED && kind == ATTACH ? size + 4096 : size;
}

/* Defines new_sizes and new_kinds as changed copies of `sizes` and `kinds`, which may be constant.
   The high byte of a kind is the alignment. */
#define CHANGE_LIST(construct)                                                    \
  size_t new_sizes[count + 1];                                                    \
  unsigned short new_kinds[count + 1];                                            \
  for (size_t i = 0; i < count; i++) {                                            \
    new_sizes[i] = change_size(construct, kinds[i] & 0xff, sizes[i]);             \
    new_kinds[i] = (kinds[i] & 0xff00) | change_kind(construct, kinds[i] & 0xff); \
  }
#define MAP_LIST size_t count, void **addresses, size_t *sizes, unsigned short *kinds

void planted_target(int device, void *kernel, MAP_LIST, unsigned flags, void **dependences, void **options) {
  CHANGE_LIST(STRUCTURED)
  GOMP_target_ext(device, kernel, count, addresses, new_sizes, new_kinds, flags, dependences, options);
}

void planted_target_data(int device, MAP_LIST) {
  CHANGE_LIST(STRUCTURED)
  GOMP_target_data_ext(device, count, addresses, new_sizes, new_kinds);
}

void planted_enter_exit_data(int device, MAP_LIST, unsigned flags, void **dependences) {
  enum construct construct = flags & EXIT_DATA_FLAG ? EXIT_DATA : ENTER_DATA;
  if (FAULT == ENTER_ITEMS_DROPPED && construct == ENTER_DATA) count = 0;
  CHANGE_LIST(construct)
  GOMP_target_enter_exit_data(device, count, addresses, new_sizes, new_kinds, flags, dependences);
}

void planted_update(int device, MAP_LIST, unsigned flags, void **dependences) {
  if (FAULT == UPDATE_ITEMS_DROPPED) count = 0;
  GOMP_target_update_ext(device, count, addresses, sizes, kinds, flags, dependences);
}
