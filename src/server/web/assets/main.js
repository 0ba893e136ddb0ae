import { startChat } from "./chat.js";
import { watchServer } from "./connection.js";
import { watchMetrics } from "./dashboard/dashboard.js";
import { showRouting } from "./dashboard/routing.js";

startChat();
const sampleMetrics = watchMetrics();
watchServer({ onExpertLoad: showRouting, onReady: sampleMetrics });
