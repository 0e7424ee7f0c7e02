! One Jacobi sweep over a grid whose border stays as it is. TILE and CHUNK are the tuner's macros.
module stencil
  use, intrinsic :: iso_fortran_env, only: real64
  implicit none
contains

  subroutine smooth(old, new)
    real(real64), intent(in), contiguous :: old(:, :)
    real(real64), intent(out), contiguous :: new(:, :)
    integer :: nx, ny, first, last, i, j

    nx = size(old, 1)
    ny = size(old, 2)
    new(:, 1) = old(:, 1)
    new(:, ny) = old(:, ny)
    new(1, :) = old(1, :)
    new(nx, :) = old(nx, :)

    !$omp parallel private(first, last)
    do first = 2, nx - 1, TILE
      last = min(first + TILE - 1, nx - 1)
      !$omp do schedule(static, CHUNK)
      do j = 2, ny - 1
        do i = first, last
          new(i, j) = (old(i - 1, j) + old(i + 1, j) + old(i, j - 1) + old(i, j + 1)) / 4
        end do
      end do
      !$omp end do nowait
    end do
    !$omp end parallel
  end subroutine

end module
