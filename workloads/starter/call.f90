! y = a * x + y, in runs of WORK elements that the compiler can unroll and vectorise.
module kernels
  implicit none
contains
  subroutine saxpy(n, a, x, y)
    integer, intent(in) :: n
    real, intent(in) :: a, x(n)
    real, intent(inout) :: y(n)
    integer :: i, whole

    whole = n - mod(n, WORK)
    do i = 1, whole, WORK
      y(i:i + WORK - 1) = a * x(i:i + WORK - 1) + y(i:i + WORK - 1)
    end do
    y(whole + 1:) = a * x(whole + 1:) + y(whole + 1:)
  end subroutine
end module
