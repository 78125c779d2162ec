// Prevents pins and labels on the map from overlapping.

const GOLDEN_ANGLE = Math.PI * (3 - Math.sqrt(5));
const MAX_SPIRAL_STEPS = 3000;
const LABEL_MARGIN = 6;

/** Move each point outwards along a spiral until it is `minDistance` from all earlier points.
 * A point that starts within `bounds` stays within them. */
export function separatePoints(points, minDistance, bounds) {
  const separatedPoints = [];
  for (const point of points) {
    const isValid = (candidate) =>
      (bounds.contains(candidate) || !bounds.contains(point)) &&
      separatedPoints.every((other) => other.distanceTo(candidate) >= minDistance);
    let candidate = point;
    for (let step = 1; step < MAX_SPIRAL_STEPS && !isValid(candidate); step++) {
      const radius = (minDistance / 4) * Math.sqrt(step);
      const angle = step * GOLDEN_ANGLE;
      candidate = point.add([radius * Math.cos(angle), radius * Math.sin(angle)]);
    }
    separatedPoints.push(candidate);
  }
  return separatedPoints;
}

/** Hide each of `labels` that overlaps an earlier label or one of `pins`. */
export function hideOverlappingLabels(labels, pins) {
  const occupiedBoxes = [...pins].map((pin) => pin.getBoundingClientRect());
  for (const label of labels) {
    const box = label.getBoundingClientRect();
    const isVisible = !occupiedBoxes.some((other) => hasOverlap(box, other));
    label.style.visibility = isVisible ? "" : "hidden";
    if (isVisible) occupiedBoxes.push(box);
  }
}

function hasOverlap(a, b) {
  return a.left < b.right + LABEL_MARGIN && b.left < a.right + LABEL_MARGIN && a.top < b.bottom && b.top < a.bottom;
}
