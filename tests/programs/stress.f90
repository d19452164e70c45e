! Legal work that leans on the CPU device's support code.
module work
  implicit none
  type pair
    integer :: left, right(3)
  end type
contains
  subroutine reverse(values)
    !$omp declare target
    integer, intent(inout) :: values(:)
    integer, allocatable :: kept(:)
    allocate(kept(size(values)))
    kept = values
    values = kept(size(kept):1:-1)
  end subroutine

  subroutine count_up(total, device)
    integer, intent(inout) :: total
    integer, intent(in) :: device
    integer :: i, part
    part = 0
    !$omp target teams distribute parallel do reduction(+: part) map(tofrom: part) device(device)
    do i = 1, 16
      part = part + i
    end do
    total = total + part
  end subroutine
end module

program stress
  use omp_lib
  use work
  implicit none
  integer, allocatable :: a(:), b(:, :)
  integer :: i, j, round, device, totals(3), late(4)
  type(pair) :: pairs(4)
  character(len=5) :: word
  logical :: good

  print '(a)', 'the I/O library is in use'
  a = [(i, i = 1, 100)]
  allocate(b(4, 4), source=1)
  pairs = pair(1, [2, 3, 4])
  word = 'abcde'
  !$omp target map(tofrom: a, b, pairs, word)
  a(2:100) = a(1:99) + a(2:100)
  call reverse(a)
  call reverse(b(2, :))
  b = transpose(b) + sum(b)
  pairs(1:3) = pairs(2:4)
  word = word(4:5) // word(1:3)
  !$omp end target
  good = a(1) == 199 .and. all(b == 17) .and. pairs(1)%right(3) == 4 .and. word == 'deabc'

  !$omp target parallel do collapse(2) schedule(dynamic) map(tofrom: b)
  do j = 1, 4
    do i = 1, 4
      b(i, j) = i * j
    end do
  end do
  !$omp target map(tofrom: a)
  !$omp parallel
  !$omp do
  do i = 1, 100
    a(i) = i
  end do
  !$omp single
  a(1) = sum(a)
  !$omp end single
  !$omp end parallel
  !$omp end target
  good = good .and. sum(b) == 100 .and. a(1) == 5050

  late = 0
  do round = 1, 20
    !$omp target map(tofrom: late) nowait
    late(4) = late(4) + 1
    !$omp end target
    a(2) = round
    !$omp taskwait
  end do

  totals = 0
  device = omp_get_default_device()
  !$omp parallel do num_threads(3) private(round)
  do i = 1, 3
    do round = 1, 20
      call count_up(totals(i), device)
    end do
  end do
  good = good .and. late(4) == 20 .and. all(totals == 2720)
  print '(a)', merge('check=pass', 'check=fail', good)
end program
