/* Interprets the host's allocations, writes and checks for every program of a batch, so that their
   loops need not be compiled.

   A bytecode string is a sequence of instructions that ends at a NUL or a period. An instruction is
   a path, an opcode with its operands, and a semicolon. The path computes addresses from the base
   address, and the opcode is applied to each of them.

   Path segments:
     +OFFSET                    adds OFFSET bytes
     *                          loads a pointer
     [START,COUNT,STRIDE,SIZE,COEFFICIENT
                                loops over COUNT indices from START, in steps of STRIDE; adds
                                index * SIZE bytes, and adds index * COEFFICIENT to VALUE
   Opcodes:
     A SIZE                     allocates SIZE bytes and stores the pointer
     F                          frees the stored pointer
     N                          stores a null pointer
     W TYPE VALUE,MODULUS,0     writes VALUE to the element
     C TYPE VALUE,MODULUS,ID    compares the element with VALUE, as the check ID
   TYPE is a one-character type code, and bytecode contains no spaces: "+8*[0,4,1,4,1Wi100,0,0;".
   VALUE is reduced modulo MODULUS, unless that is 0. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_SEGMENTS 160

/* The id of the last check that failed, or 0. */
int mapsmith_failed;

/* Reports a mismatch, unless it repeats the last one's `check_id`: a loop prints only its first. */
void mapsmith_check(int check_id, long actual, long expected) {
  if (actual == expected || check_id == mapsmith_failed) return;
  printf("check %d: got %ld, want %ld\n", check_id, actual, expected);
  fflush(stdout);
  mapsmith_failed = check_id;
}

/* The Fortran bindings of `mapsmith_check` and `mapsmith_failed`. */
void mapsmith_check_int(int check_id, int actual, int expected) {
  mapsmith_check(check_id, actual, expected);
}
int mapsmith_has_failed(void) { return mapsmith_failed; }

struct segment {
  char kind;       /* '+', '*' or '[' */
  long byte_count; /* OFFSET or SIZE */
  long start, count, stride, coefficient;
};

struct instruction {
  struct segment path[MAX_SEGMENTS], *path_end;
  char opcode, type_code;
  long operand; /* SIZE or VALUE */
  long modulus, check_id;
};

/* Writes `value` to the element at `address`, or checks that the element holds it. */
static void access_element(const struct instruction *instruction, char *address, long value) {
  int is_write = instruction->opcode == 'W', check_id = (int)instruction->check_id;
  if (instruction->modulus) value %= instruction->modulus;
#define SCALAR_CASE(TYPE_CODE, TYPE)                                \
  case TYPE_CODE:                                                   \
    if (is_write) *(TYPE *)address = (TYPE)value;                   \
    else mapsmith_check(check_id, (long)*(TYPE *)address, value);   \
    break;
  switch (instruction->type_code) {
    SCALAR_CASE('b', signed char)
    SCALAR_CASE('c', unsigned char)
    SCALAR_CASE('s', short)
    SCALAR_CASE('i', int)
    SCALAR_CASE('l', long)
    SCALAR_CASE('f', float)
    SCALAR_CASE('d', double)
  case 'z': { /* A complex number holds the value in both parts. */
    double *parts = (double *)address;
    if (is_write) parts[0] = parts[1] = (double)value;
    else mapsmith_check(check_id, (long)(parts[0] + parts[1]) / 2, value);
  }
  }
}

/* Applies the opcode of `instruction` to one `address`. `value` is used by writes and checks. */
static void execute_opcode(const struct instruction *instruction, char *address, long value) {
  switch (instruction->opcode) {
  case 'A': *(void **)address = malloc((size_t)instruction->operand); break;
  case 'F': free(*(void **)address); break;
  case 'N': *(void **)address = NULL; break;
  default: access_element(instruction, address, value);
  }
}

/* Executes the opcode of `instruction` at every address that its path, from `segment` on, computes
   from `address`. `value` includes the terms of the enclosing loops. */
static void traverse_path(const struct instruction *instruction, const struct segment *segment,
                          char *address, long value) {
  for (; segment != instruction->path_end && segment->kind != '['; segment++)
    address = segment->kind == '*' ? *(char **)address : address + segment->byte_count;
  if (segment == instruction->path_end) {
    execute_opcode(instruction, address, value);
    return;
  }
  for (long iteration = 0; iteration < segment->count; iteration++) {
    long index = segment->start + iteration * segment->stride;
    traverse_path(instruction, segment + 1, address + index * segment->byte_count,
                  value + index * segment->coefficient);
  }
}

/* Parses an optional comma and a decimal number at `*cursor`, and advances it. Returns 0 if there
   is no number. */
static long parse_number(const char **cursor) {
  char *end;
  long value = strtol(*cursor + (**cursor == ','), &end, 10);
  *cursor = end;
  return value;
}

/* Parses the instruction at `*cursor` into `instruction`, and advances past its semicolon. */
static void parse_instruction(const char **cursor, struct instruction *instruction) {
  struct segment *segment = instruction->path;
  for (; strchr("+*[", **cursor); segment++) {
    segment->kind = *(*cursor)++;
    if (segment->kind == '+') segment->byte_count = parse_number(cursor);
    if (segment->kind == '[') {
      segment->start = parse_number(cursor);
      segment->count = parse_number(cursor);
      segment->stride = parse_number(cursor);
      segment->byte_count = parse_number(cursor);
      segment->coefficient = parse_number(cursor);
    }
  }
  instruction->path_end = segment;
  instruction->opcode = *(*cursor)++;
  if (instruction->opcode == 'W' || instruction->opcode == 'C')
    instruction->type_code = *(*cursor)++;
  instruction->operand = parse_number(cursor);
  instruction->modulus = parse_number(cursor);
  instruction->check_id = parse_number(cursor);
  ++*cursor;
}

/* Runs `bytecode` on the storage at `base_address`, and adds `addend` to every VALUE. */
static void run_bytecode(void *base_address, const char *bytecode, long addend) {
  while (*bytecode && *bytecode != '.') {
    struct instruction instruction = {.opcode = 0};
    parse_instruction(&bytecode, &instruction);
    traverse_path(&instruction, instruction.path, (char *)base_address,
                  instruction.operand + addend);
  }
}

/* The entry point for C. */
void mapsmith_host(void *base_address, const char *bytecode) {
  run_bytecode(base_address, bytecode, 0);
}

/* The entry points for Fortran, whose interfaces need one name for each element type. */
#define DEFINE_FORTRAN_ENTRY(TYPE)                                                   \
  void mapsmith_host_##TYPE(void *first_element, const char *bytecode, int addend) { \
    run_bytecode(first_element, bytecode, addend);                                   \
  }
DEFINE_FORTRAN_ENTRY(byte)
DEFINE_FORTRAN_ENTRY(short)
DEFINE_FORTRAN_ENTRY(int)
DEFINE_FORTRAN_ENTRY(long)
DEFINE_FORTRAN_ENTRY(float)
DEFINE_FORTRAN_ENTRY(double)
DEFINE_FORTRAN_ENTRY(character)
DEFINE_FORTRAN_ENTRY(complex)
