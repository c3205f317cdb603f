// The room that the scheduler would give one user's next job: whose it is, and how it is written.

import { duration, html, roomGib, useState } from "./ui.js";

const LASTING_S = 86400; // room for this long is preferred to more room for less

// The viewer's choice, which the browser remembers. "" stands for the account that the dashboard runs as.
export function useRoomUser() {
  const [user, setUser] = useState(localStorage.roomUser ?? "");
  const choose = (name) => {
    localStorage.roomUser = name;
    setUser(name);
  };
  return [user, choose];
}

export const RoomUser = ({ user, members, choose }) => html`<label class="room-user">Room for
  <select value=${user} onChange=${({ target }) => choose(target.value)}>
    ${members.map((name) => html`<option key=${name} value=${name}>${name}</option>`)}
  </select>
</label>`;

// The best offer of these GPUs, with its `gpu`, if they have any.
export function bestOffer(gpus) {
  const lasts = (offer) => offer.max_time_s ?? Number.MAX_VALUE;
  const isLasting = (offer) => lasts(offer) >= LASTING_S;
  return gpus
    .flatMap((gpu) => gpu.offers.map((offer) => ({ ...offer, gpu })))
    .sort((a, b) => isLasting(b) - isLasting(a) || b.mib - a.mib || lasts(b) - lasts(a))[0];
}

// Why these GPUs have no room, if the user's limit or one other thing explains it.
export function whyNoRoom(gpus) {
  const reasons = new Set(gpus.map((gpu) => gpu.why_no_room));
  return reasons.has("my GPU limit") ? "my GPU limit" : reasons.size === 1 ? [...reasons][0] : "";
}

export const upTo = (offer) => (offer.max_time_s ? `up to ${duration(offer.max_time_s)}` : "");
export const offerText = (offer) =>
  `${roomGib(offer.mib)} GiB${offer.max_time_s ? ` for a job of ${upTo(offer)}` : ""}`;
